-- Answers whether `member` was queued in the shard's current or last run. Changes nothing.
--@include call keys sets
local current = redis.call('HMGET', key.level, 'run', 'generation')
return cmsgpack.pack({seen = current[1] and (
  contains(open_set(key.seen(current[2])), call.member)
  or contains(open_set(key.once(current[1])), call.member))})
