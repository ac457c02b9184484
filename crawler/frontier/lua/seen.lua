-- Answers whether `member` was queued in the shard's current or last run, and which of `marks`
-- that run has, with the `fates` of those of `ids` that have one. Changes nothing.
--@include call keys sets fates
local current = redis.call('HMGET', key.level, 'run', 'generation')
local reply = {marks = {}, fates = {}}
if current[1] then
  local once = open_set(key.once(current[1]))
  reply.seen = contains(open_set(key.seen(current[2])), call.member) or contains(once, call.member)
  for _, id in ipairs(call.ids or {}) do reply.fates[id] = fate_of(current[2], id) or nil end
  for _, mark in ipairs(call.marks) do
    if contains(once, mark) then table.insert(reply.marks, mark) end
  end
end
return cmsgpack.pack(reply)
