-- The holder of the session KEYS[1] stores a `state` (with `epoch`, that of a new life) and may
-- `release` it. Answers whether it still `held` it, and the shards that have `lines` of jobs.
--@include call
local session = read_hash(KEYS[1])
local reply = {held = session.holder == call.holder, lines = {}}
for field in pairs(session) do
  reply.lines[#reply.lines + 1] = tonumber(string.match(field, '^line:(%d+)$') or '')
end
if reply.held then
  redis.call('DEL', KEYS[1] .. ':none')  -- A first write that passes on a full Redis.
  if call.state then redis.call('HSET', KEYS[1], 'state', call.state) end
  if call.epoch then redis.call('HSET', KEYS[1], 'epoch', call.epoch) end
  if call.release then redis.call('HDEL', KEYS[1], 'owner', 'holder') end
  redis.call('PEXPIRE', KEYS[1], call.ttl)
end
return cmsgpack.pack(reply)
