-- A worker's heartbeat. `start` is what it does with the lease on start(): 'take' (or renew),
-- 'done', 'release' or ''. Accepted if it holds that lease, or has just completed it.
-- A `busy` worker reopens a run that was closed a moment too early. `leave` checks it out.
-- `stats` and `reasons` go on the run's sheet, and `early_end` begins to end the run.
--@include call keys history run
local accepted, is_current = false, tonumber(run.id) == call.run
local own, is_running = sheet(string.format('%d', call.run)), is_current and run.state == 'running'
-- An idle worker beats often, to hear of news. It writes seldom, since each write goes to disk.
local is_checked_in = not call.busy and call.start ~= 'take'
    and (tonumber(redis.call('ZSCORE', key.workers, call.worker)) or 0) > now + call.lease * 0.75
    and redis.call('HGET', key.worker_info, call.worker) == call.info
if call.stats and (is_running or redis.call('HEXISTS', own, 'beat:' .. call.worker) == 1) then
  if redis.call('HGET', own, 'stats:' .. call.worker) ~= call.stats then
    redis.call('HSET', own, 'stats:' .. call.worker, call.stats, 'beat:' .. call.worker, now)
  elseif call.leave or not is_checked_in then
    redis.call('HSET', own, 'beat:' .. call.worker, now)
  end
  for name, reason in pairs(call.reasons) do redis.call('HSET', own, 'reason:' .. name, reason) end
end
if is_running then
  if call.refusal and not run.refusal then set_run({refusal = call.refusal}) end
  if call.early_end and (run.skips_as or '') == '' then
    set_run({partial = 1, skips_as = call.early_end[1], close_as = call.early_end[2]})
  end
  if (run.skips_as or '') ~= '' and run.start == 'pending' then set_run({start = 'done'}) end
end
if is_current then
  local mine = run.start_owner == call.worker
  if run.start == 'pending' then
    if call.start == 'take' and (mine or (tonumber(run.start_until) or 0) < now) then
      set_run({start_owner = call.worker, start_until = now + call.lease})
      accepted = true
    -- If Redis forgot calls of the tenure, it may have forgotten jobs of start() too.
    elseif call.start == 'done' and mine
        and (tonumber(redis.call('HGET', key.tenure(call.owner), 'seq')) or 0) >= call.seq then
      set_run({start = 'done', start_error = call.error})
    elseif call.start == 'release' and mine then
      set_run({start_owner = '', start_until = 0})
    end
  end
  accepted = accepted or (call.start == 'done' and run.start == 'done')
  if call.busy and run.state == 'finished' then
    set_run({state = 'running'})
    redis.call('ZREM', endings, run.id)
  end
end
if call.leave then
  redis.call('ZREM', key.workers, call.worker)
  redis.call('HDEL', key.worker_info, call.worker)
elseif not is_checked_in then
  check_in()
end
return answer(accepted)
