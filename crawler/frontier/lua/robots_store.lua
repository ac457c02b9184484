-- Ends the claim of robots_claim.lua, and caches `body` for `ttl` if there is one.
--@include call
redis.call('DEL', KEYS[2])
if call.body then redis.call('SET', KEYS[1], call.body, 'PX', call.ttl) end
return cmsgpack.pack({now = now})
