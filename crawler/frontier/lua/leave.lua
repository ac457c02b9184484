-- Ends `owner`'s tenure. Its jobs go back to the front of their queues, with no retry spent.
--@include call keys counts sets queues policy deliveries letters fates followers outcomes
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
end_tenure(call.owner, hand_back)
renew_policy(0)
save_counts()
return cmsgpack.pack({now = now})
