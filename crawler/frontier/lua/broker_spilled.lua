-- Notes the `marks` of jobs that the spill queue has confirmed, so that the run spills each once.
-- They are not yet seen: that happens when they come back and are queued.
--@include call keys sets
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
local once = open_set(key.once(call.run))
for _, mark in ipairs(call.marks) do add(once, mark) end
save_sets()
return cmsgpack.pack({now = now})
