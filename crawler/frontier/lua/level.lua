-- Reads a shard's figures at one instant. Answers level, tally, delayed, dead, ready and now.
--@include call keys
local ready = {}
for _, pool in ipairs(redis.call('SMEMBERS', key.pools)) do
  ready[pool] = redis.call('ZCOUNT', key.ready(pool), '-inf', now)
end
return cmsgpack.pack({
  level = read_hash(key.level), tally = read_hash(key.tally), ready = ready, now = now,
  delayed = redis.call('ZCARD', key.delayed), dead = redis.call('HLEN', key.dead),
})
