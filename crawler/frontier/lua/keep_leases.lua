-- Renews the leases of `owner`, unless they are already lost, but not its permits.
--@include call keys
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
redis.call('ZADD', key.owners, 'XX', 'GT', now + call.lease, call.owner)
return cmsgpack.pack({now = now})
