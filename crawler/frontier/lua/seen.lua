-- Answers whether `member` was queued in the shard's current or last run, and which of `marks`
-- that run has. Changes nothing.
--@include call keys sets
local current = redis.call('HMGET', key.level, 'run', 'generation')
local reply = {marks = {}}
if current[1] then
  local once = open_set(key.once(current[1]))
  reply.seen = contains(open_set(key.seen(current[2])), call.member) or contains(once, call.member)
  for _, mark in ipairs(call.marks) do
    if contains(once, mark) then table.insert(reply.marks, mark) end
  end
end
return cmsgpack.pack(reply)
