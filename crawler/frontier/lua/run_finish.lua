-- Closes `run`, which the caller has seen to be out of work, with its `tally`, and makes its ending
-- due. With `given_up`, the reason, it closes a run that has work. Accepted for the one that closed it.
--@include call keys history run
local is_current = tonumber(run.id) == call.run
if is_current and run.state == 'running' and (call.given_up or run.start ~= 'pending') then
  set_run({state = 'finished', ended = now, closed_by = call.worker})
  if call.given_up then set_run({partial = 1, start = 'done', given_up = call.given_up}) end
  -- What is queued from here on, such as a replayed job, is not to be skipped.
  set_run({skips_as = ''})
  redis.call('HDEL', sheet(run.id), 'progress', 'owner', 'until')
  redis.call('HSET', sheet(run.id), 'run', cjson.encode(run), 'tally', call.tally)
  redis.call('ZADD', endings, run.id, run.id)
end
return answer(is_current and run.closed_by == call.worker)
