-- Moves up to `most` seeds from the user's list, set or sorted set (KEYS[1]) into a claim, where
-- they stay until their jobs are queued. KEYS[2] holds claims by id, KEYS[3] their deadlines.
-- An expired claim is handed out first, under its old id. Answers claim, seeds and the key's kind.
--@include call
local MOST_BYTES = 2 ^ 20
local id = call.claim
if redis.call('HEXISTS', KEYS[2], id) == 0 then
  id = redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now, 'LIMIT', 0, 1)[1] or id
end
local kind = redis.call('TYPE', KEYS[1]).ok
local packed, seeds = redis.call('HGET', KEYS[2], id), {}
local pop = ({list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX'})[kind]
if packed then
  seeds = cmsgpack.unpack(packed)
elseif pop then
  local bytes = 0
  while #seeds < call.most and bytes < MOST_BYTES do
    local popped = redis.call(pop, KEYS[1], math.min(call.most - #seeds, 10))
    if not popped or #popped == 0 then break end
    -- A sorted set's members come with their scores.
    for i = 1, #popped, kind == 'zset' and 2 or 1 do
      seeds[#seeds + 1], bytes = popped[i], bytes + #popped[i]
    end
  end
end
if #seeds > 0 then
  redis.call('ZREM', KEYS[3], id)  -- A first write that passes on a full Redis.
  redis.call('ZADD', KEYS[3], now + call.lease, id)
  if not packed then redis.call('HSET', KEYS[2], id, cmsgpack.pack(seeds)) end
end
return cmsgpack.pack({claim = id, seeds = seeds, kind = kind})
