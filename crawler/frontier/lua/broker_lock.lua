-- Takes or renews the crawl's lock `name` for `worker`, or with `release` gives it up.
-- Answers `accepted` unless another worker has it.
--@include call keys
redis.call('DEL', key.room)  -- A first write that passes on a full Redis, which its holder drains.
local lock = crawl .. call.name
local accepted = (redis.call('GET', lock) or call.worker) == call.worker
if accepted and call.release then
  redis.call('DEL', lock)
elseif accepted then
  redis.call('SET', lock, call.worker, 'PX', call.lease)
end
return cmsgpack.pack({accepted = accepted})
