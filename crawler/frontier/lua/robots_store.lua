-- Ends the claim of robots_claim.lua, and caches `body` for `ttl` if there is one.
--@include call
redis.call('DEL', KEYS[2])
if call.body then
  redis.call('SET', KEYS[1], call.body, 'PX', call.ttl)
  redis.call('SET', KEYS[3], call.body, 'PX', call.ttl + call.keep)
end
return cmsgpack.pack({now = now})
