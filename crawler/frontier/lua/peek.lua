-- An idle worker's poll. Changes nothing, so nothing goes to the append-only file or the replicas.
-- Answers `due`: the time until an exchange would have something to do, if that can be foreseen.
--@include call keys queues permits
local is_in_step = tonumber(redis.call('HGET', key.tenure(call.owner), 'seq')) == call.seq
    and tonumber(redis.call('HGET', key.level, 'run')) == call.run
if not is_in_step or redis.call('EXISTS', key.garbage) == 1 then return cmsgpack.pack({due = 0}) end

-- Followers are settled when their targets end, or once nothing else is open.
local level = redis.call('HMGET', key.level, 'following', 'queued', 'leased')
local is_empty = (level[2] or '0') == '0' and (level[3] or '0') == '0'
    and redis.call('EXISTS', key.delayed) == 0
if (tonumber(level[1]) or 0) > 0 and (is_empty or redis.call('EXISTS', key.followers_due) == 1) then
  return cmsgpack.pack({due = 0})
end

local due = math.min(lowest_score(key.delayed) or math.huge, lowest_score(key.owners) or math.huge)
if redis.call('HEXISTS', key.paused, '*') == 0 then
  for _, pool in ipairs(call.pools or redis.call('SMEMBERS', key.pools)) do
    for _, queue in ipairs({pool, pool .. SUSPECT, pool .. SOLO}) do
      due = math.min(due, (lowest_score(key.ready(queue)) or math.huge) - LOOKAHEAD)
    end
  end
end
return cmsgpack.pack({due = due < math.huge and due - now or nil, now = now})
