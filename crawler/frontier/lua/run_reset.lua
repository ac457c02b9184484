-- Takes or renews the lock under which a crawl's keys are deleted, or with `done` gives it up.
-- Not accepted while workers are live or someone else holds it.
--@include call keys history run
local locked = (tonumber(run.reset_until) or 0) > now and run.reset_by ~= call.worker
if locked or live_workers() > 0 then return answer(false) end
if call.done then
  redis.call('DEL', key.run)
  run = {}
else
  set_run({reset_by = call.worker, reset_until = now + call.lease})
end
return answer(true)
