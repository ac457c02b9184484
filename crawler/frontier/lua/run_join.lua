-- Joins the running run, or opens the next. A `passive` worker stays on a finished run.
-- One that `plans` records its arguments if the run has none. Not accepted during a reset.
-- With `replay`, a run that it opens has the last one's arguments and seen set, and no start().
--@include call keys history run
if run.reset_until then return answer(false) end
if run.state ~= 'running' and not (call.passive and run.state) then
  local id = math.max(now, (tonumber(run.id) or 0) + 1)
  local fresh = {id = id, previous = run.id or 0, state = 'running', start = 'unplanned',
                 began = now, generation = call.persist and run.generation or id}
  if call.replay then
    fresh.replay, fresh.start, fresh.given, fresh.resolved = 1, 'done', run.given, run.resolved
  end
  redis.call('DEL', key.run)
  run = {}
  set_run(fresh)
end
-- A worker with no budget keeps to the run's. Its time does not count while it waits for a plan.
if call.budget ~= '{}' and run.state == 'running'
    and (call.plans or not run.budget) then
  set_run({budget = call.budget, budget_since = run.budget_since or now})
end
if call.plans and run.start == 'unplanned' and run.budget then set_run({budget_since = now}) end
if call.plans and run.start == 'unplanned' then
  set_run({start = 'pending', given = call.given, resolved = call.resolved})
  if call.expect ~= '{}' then redis.call('HSET', sheet(run.id), 'expect', call.expect) end
end
set_run({seed_key = call.seed_key, spider = cjson.decode(call.info).spider})
check_in()
return answer(true)
