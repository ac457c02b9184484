-- Gives a session to one job. KEYS[1] is a hash of
--   epoch, state    which life of the session this is, and its sealed content
--   owner, holder   the worker and the job that have it; void once that worker is not alive
--   line:N          set if jobs may be waiting for it on shard N
-- owner, holder, alive (the prefix of the workers' signs of life), shard (the job's), ttl,
-- epoch (for a session that does not exist yet)
-- Answers `busy`, or else `epoch` and `state`.
--@include call
redis.call('DEL', KEYS[1] .. ':none')  -- A first write that passes on a full Redis.
local session = read_hash(KEYS[1])
if session.holder and session.holder ~= call.holder
    and redis.call('EXISTS', call.alive .. session.owner) == 1 then
  redis.call('HSET', KEYS[1], 'line:' .. call.shard, 1)
  return cmsgpack.pack({busy = true})
end
-- Jobs of an earlier life of the session may still be waiting.
if not session.epoch then redis.call('HSET', KEYS[1], 'line:' .. call.shard, 1) end
local epoch = session.epoch or call.epoch
redis.call('HSET', KEYS[1], 'owner', call.owner, 'holder', call.holder, 'epoch', epoch)
redis.call('PEXPIRE', KEYS[1], call.ttl)
return cmsgpack.pack({epoch = epoch, state = session.state})
