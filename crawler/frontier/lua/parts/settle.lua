-- The end of a lease. Each answer is {token, outcome, details}: a LeaseOutcome and a Settlement of
-- leases.py. A job that is simply done ends here, and any other in outcomes.lua.
-- In place of an answer may stand its token alone, as text, for a job that is done with nothing to tell.

-- Call this before any write, since Redis does not roll back a script that fails.
local function check_outcomes(answers)
  local outcomes = {done = 1, skip = 1, dead = 1, retry = 1, back = 1, expire = 1, moved = 1}
  for i = 1, #answers do
    if type(answers[i]) == 'table' and not outcomes[answers[i][2]] then
      error({err = 'ERR unknown lease outcome: ' .. tostring(answers[i][2])})
    end
  end
end

local function count_details(details, visits)
  visits[#visits + 1] = details.visit
  if details.tallies then
    for name, by in pairs(details.tallies) do count('tally', name, by) end
  end
  if details.tally then count('tally', details.tally, 1) end
  if details.records then count('tally', 'records', details.records) end
end

-- Settles the answers from `first` to `last`, and adds to `visits` what they tell of their pages.
local function settle_some(answers, first, last, any_replayed, visits)
  local leases, tokens, is_bare = key.leases(call.owner), {unpack(answers, first, last)}, true
  for i = 1, #tokens do
    if type(tokens[i]) == 'table' then tokens[i], is_bare = digits(tokens[i][1]), false end
  end
  local any_dead = redis.call('EXISTS', key.dead) == 1
  local is_simple = not any_replayed and (count_following() or 0) == 0
  local needs_ids, done = any_dead or records_deliveries(), 0
  if is_bare and is_simple and not needs_ids then
    done = redis.call('HDEL', leases, unpack(tokens))
    count('tally', 'done', done)
    return count('level', 'leased', -done)
  end
  local held, is_answered, none = redis.call('HMGET', leases, unpack(tokens)), {}, {}
  for i = 1, #tokens do
    local answer, outcome, details = answers[first + i - 1], 'done', none
    if answer ~= tokens[i] then outcome, details = answer[2], answer[3] or none end
    local packed = not is_answered[tokens[i]] and held[i]
    is_answered[tokens[i]] = true
    if packed or details.row then
      if details ~= none then count_details(details, visits) end
      if outcome == 'done' then done = done + 1 end
      if outcome ~= 'done' or not is_simple or details.row or details.revisit or details.unshared then
        local job = packed and cmsgpack.unpack(packed) or details.row
        rare().end_lease(job, outcome, details, any_dead, any_replayed)
      elseif needs_ids then
        local id = id_of(cmsgpack.unpack(packed)[ENTRY])
        if records_deliveries() then add(deliveries(), short_member(id)) end
        if any_dead then redis.call('HDEL', key.dead, id) end
      end
    end
  end
  count('tally', 'done', done)
  -- Last, so that a script that fails on the way loses no job.
  count('level', 'leased', -redis.call('HDEL', leases, unpack(tokens)))
end

local function settle(answers, any_replayed)
  local visits = {}
  -- Lua can pass a command only some thousand arguments.
  for first = 1, #answers, 1000 do
    settle_some(answers, first, math.min(first + 999, #answers), any_replayed, visits)
  end
  if #visits > 0 then redis.call('XADD', key.visits, '*', 'visits', table.concat(visits)) end
end
