-- A worker's heartbeat. `start` is what it does with the lease on start(): 'take' (or renew),
-- 'done', 'release' or ''. Accepted if it holds that lease, or has just completed it.
-- A `busy` worker reopens a run that was closed a moment too early. `leave` checks it out.
--@include call keys run
local accepted = false
if tonumber(run.id) == call.run then
  local mine = run.start_owner == call.worker
  if run.start == 'pending' then
    if call.start == 'take' and (mine or (tonumber(run.start_until) or 0) < now) then
      set_run({start_owner = call.worker, start_until = now + call.lease})
      accepted = true
    -- If Redis forgot calls of the tenure, it may have forgotten jobs of start() too.
    elseif call.start == 'done' and mine
        and (tonumber(redis.call('HGET', key.tenure(call.owner), 'seq')) or 0) >= call.seq then
      set_run({start = 'done'})
    elseif call.start == 'release' and mine then
      set_run({start_owner = '', start_until = 0})
    end
  end
  accepted = accepted or (call.start == 'done' and run.start == 'done')
  if call.busy and run.state == 'finished' then set_run({state = 'running'}) end
end
if call.leave then
  redis.call('ZREM', key.workers, call.worker)
  redis.call('HDEL', key.worker_info, call.worker)
else
  check_in()
end
return answer(accepted)
