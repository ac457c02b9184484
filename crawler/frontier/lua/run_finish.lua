-- Closes `run`, which the caller has seen to be out of work. Accepted for the one that closed it.
--@include call keys run
if tonumber(run.id) == call.run and run.state == 'running' and run.start ~= 'pending' then
  set_run({state = 'finished', ended = now, closed_by = call.worker})
end
return answer(tonumber(run.id) == call.run and run.closed_by == call.worker)
