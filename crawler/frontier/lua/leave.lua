-- Ends `owner`'s session. Its jobs go back to the front of their queues, with nothing spent.
--@include call keys counts queues limits settle
end_session(call.owner, hand_back)
renew_policy()
save_counts()
return cmsgpack.pack({now = now})
