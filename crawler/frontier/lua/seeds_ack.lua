-- Forgets `claim`, whose jobs are queued. Keys as in seeds_claim.lua.
--@include call
redis.call('HDEL', KEYS[2], call.claim)
redis.call('ZREM', KEYS[3], call.claim)
return cmsgpack.pack({now = now})
