-- What the end of a download teaches about its host. Kept in the host's state:
--   paused_until                 a Retry-After
--   slow, slowed_after           the delay after a 429 without one, and the last grant before it
--   auto, crawl_delay            AutoThrottle's delay and robots.txt's, each with its _until
--   strikes                      failures in a row; at 1 the breaker opens
--   open_until, cooldown, down   while the breaker is open or probing; `down` sums its cooldowns
--   failures, failure, probes    how many failed in a row, the last one's name, and failed probes
--   gave_up                      jobs queued before this time become dead letters
--   not_before                   no job is leased before then, since its address is busy
local SLOW_MIN, SLOW_MAX, SLOW_RECOVERY = 500, 60000, 0.93

-- Lets workers that already hold permits for the host learn of it.
local function announce_hold(host)
  redis.call('ZREMRANGEBYSCORE', key.holds, '-inf', now)
  redis.call('ZADD', key.holds, held_until(host), host.name)
end

local function open_breaker(host)
  local state, breaker = host.state, call.breaker
  state.probes = state.open_until and (state.probes or 0) + 1 or 0
  -- The first probes go at once, so that a few bad URLs cost a healthy host no pause.
  if not state.cooldown and state.probes < (breaker.quick or 0) then
    state.open_until = now
    return
  end
  state.down = (state.down or 0) + (state.cooldown or 0)
  if state.down >= breaker.give_up then state.gave_up = now end
  state.cooldown = math.min(state.cooldown and state.cooldown * 2 or breaker.first, breaker.longest)
  state.open_until = now + state.cooldown
  announce_hold(host)
end

local function judge_health(host, report)
  local state = host.state
  -- Answers to requests from before the breaker opened say nothing new.
  if state.open_until and not report.probe then return end
  if not report.strike then
    if not (state.strikes or state.open_until) then return end
    state.strikes, state.open_until, state.cooldown, state.down, state.gave_up = nil
    state.failures, state.failure, state.probes = nil
    return
  end
  state.strikes = (state.strikes or 0) + report.strike
  state.failures, state.failure = (state.failures or 0) + 1, report.failure
  if state.open_until or state.strikes > 0.999 then open_breaker(host) end
end

local function judge_pace(host, report)
  local state = host.state
  if report.pause then
    state.paused_until = math.max(state.paused_until or 0, now + report.pause)
    announce_hold(host)
  elseif report.slow then
    -- Requests that were already out when the host was slowed do not slow it again.
    if report.grant > (state.slowed_after or 0) then
      state.slow = math.min(math.max(delay_of(host) * 2, SLOW_MIN), SLOW_MAX)
      state.slowed_after = state.grants
    end
  elseif state.slow and report.ok then
    state.slow = state.slow * SLOW_RECOVERY
    if state.slow < math.max(host.limits.delay, 20) then state.slow = nil end
  end
  if call.auto and report.latency then
    local target = report.latency / call.auto.concurrency
    local steered = math.min(math.max(target, (state.auto + target) / 2), call.auto.longest)
    -- Error pages come back fast, which is no reason to speed up.
    if report.ok or steered > state.auto then state.auto = steered end
  end
end

-- A report gives back a permit, or else tells of a Crawl-delay or of a robots.txt.
local function release(name, report)
  local host = load_host(name)
  local state = host.state
  if report.crawl_delay then
    if report.crawl_delay >= (state.crawl_delay or 0) then
      state.crawl_delay, state.crawl_delay_until = report.crawl_delay, now + report.crawl_delay + HOST_TTL
    end
    return
  end
  if report.url then trouble().judge_sections(host, report) end
  if report.robots then return end
  free_permit(host)
  if report.answered then
    if not report.no_verdict then judge_health(host, report) end
    judge_pace(host, report)
  elseif report.unused then
    if report.defer then state.not_before = now + report.defer end
    if state.sections then trouble().forget_probe(state, report.grant) end
    if report.grant == state.grants and state.undo then
      local undo = state.undo
      state.grid, state.phase, state.last, state.tat = undo.grid, undo.phase, undo.last, undo.tat
      state.undo = nil
    end
  end
end

-- In place of a report may stand its host alone, for a success with nothing else to tell.
local function release_all(reports)
  -- A host with only such reports can take them all at once. Beside others, their order matters.
  local names, successes, success = {}, {}, {answered = true, ok = true}
  for i = 1, #reports do
    local name = type(reports[i]) == 'table' and reports[i].host or reports[i]
    local is_bare = name == reports[i] and successes[name] ~= false
    names[i], successes[name] = name, is_bare and (successes[name] or 0) + 1
  end
  fetch_hosts(names, #names)
  for name, count in next, successes do successes[name] = count and free_plain(name, count) end
  for i = 1, #reports do
    local name = names[i]
    if not successes[name] then release(name, name == reports[i] and success or reports[i]) end
  end
end

-- The hosts that have had permits back may have room again. A plain one waits only if it was full.
local function wake()
  local scores = {}
  for name in next, hosts do scores[#scores + 1], scores[#scores + 2] = now_digits, name end
  for name, was_full in next, patched do
    if was_full then scores[#scores + 1], scores[#scores + 2] = now_digits, name end
  end
  for first = 1, #scores, 2000 do
    for _, pool in ipairs(redis.call('SMEMBERS', key.pools)) do
      redis.call('ZADD', key.ready(pool), 'XX', 'LT', unpack(scores, first, math.min(first + 1999, #scores)))
    end
  end
end
