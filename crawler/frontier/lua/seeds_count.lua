-- Counts seeds that are not jobs yet: `waiting` ones, and `claims`. Keys as in seeds_claim.lua.
--@include call
local counter = ({list = 'LLEN', set = 'SCARD', zset = 'ZCARD'})[redis.call('TYPE', KEYS[1]).ok]
return cmsgpack.pack({
  waiting = counter and redis.call(counter, KEYS[1]) or 0, claims = redis.call('ZCARD', KEYS[3]),
})
