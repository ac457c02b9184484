-- KEYS[1] caches one origin's robots.txt; KEYS[2] names the worker that is fetching it; KEYS[3]
-- keeps the file for longer, in case it cannot be fetched again.
-- Answers `body` and its `ttl`, or else whether the caller is the one to `fetch` it. If so it gets
-- the `expired` file, and if not, for how long the other worker has been `busy`.
--@include call
local body = redis.call('GET', KEYS[1])
if body then return cmsgpack.pack({body = body, ttl = redis.call('PTTL', KEYS[1])}) end
local fetcher = redis.call('GET', KEYS[2])
if fetcher and fetcher ~= call.owner and redis.call('EXISTS', call.alive .. fetcher) == 1 then
  return cmsgpack.pack({fetch = false, busy = call.patience - redis.call('PTTL', KEYS[2])})
end
redis.call('DEL', KEYS[2])  -- A first write that passes on a full Redis.
redis.call('SET', KEYS[2], call.owner, 'PX', call.patience)
return cmsgpack.pack({fetch = true, expired = redis.call('GET', KEYS[3])})
