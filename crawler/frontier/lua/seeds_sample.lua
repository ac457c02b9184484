-- Answers `seeds`: about `most` from all over the user's list, set or sorted set (KEYS[1]), each cut
-- to `length`. `phase`, from 0 to 1, chooses the places in a list. Changes nothing.
--@include call
local RUN = 20
local kind, seeds = redis.call('TYPE', KEYS[1]).ok, {}
if kind == 'set' then
  seeds = redis.call('SRANDMEMBER', KEYS[1], call.most)
elseif kind == 'zset' then
  seeds = redis.call('ZRANDMEMBER', KEYS[1], call.most)
elseif kind == 'list' then
  local count = redis.call('LLEN', KEYS[1])
  local stride = math.max(math.ceil(count * RUN / call.most), RUN)
  -- Both ends, where users push.
  local firsts = {0, math.max(count - RUN, 0)}
  for first = math.floor(call.phase * stride), count - 1, stride do firsts[#firsts + 1] = first end
  for _, first in ipairs(firsts) do
    for _, seed in ipairs(redis.call('LRANGE', KEYS[1], first, first + RUN - 1)) do
      seeds[#seeds + 1] = seed
    end
  end
end
for i, seed in ipairs(seeds) do seeds[i] = string.sub(seed, 1, call.length) end
return cmsgpack.pack({seeds = seeds})
