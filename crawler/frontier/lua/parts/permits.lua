-- A host's permits, shared by all crawls. Its state is one msgpack map:
--   holders       owner -> permits held          crawls    crawl -> until when its limits count
--   grid, phase   the last start, on an even grid, and the share of jitter that the next one adds
--   last, tat     the last start; the token bucket's time (GCRA)
--   served, turn  who had the last permit; who gets the next, until turn_until
--   and what feedback.lua, sections.lua and probes.lua keep. plain_hosts.lua saves it.
local LOOKAHEAD = 20       -- a permit is handed out at most this long before its start
local RECHECK = 1000       -- a full host is looked at again then, in case its holder died
local TURN, TURN_POLL = 300, 50
local HOST_TTL, IN_USE_FOR = 3600000, 60000

-- An address that several hosts share has permits like a host, under a name that ends like this.
local function is_address(name) return string.sub(name, -2) == '.@' end

local hosts, alive = {}, {[call.owner] = true}

-- After an outage every worker looks dead. One that still has its leases keeps its permits too.
local function is_alive(owner)
  if redis.call('EXISTS', key.alive(owner)) == 1 then return true end
  return (call.reap == false or call.is_repeat == true) and redis.call('ZSCORE', key.owners, owner) ~= false
end

-- By host, its packed state, or false.
local fetched = {}

-- Reads the states of the first `count` of `names` with one command, ahead of `load_host`.
local function fetch_hosts(names, count)
  local keys, wanted, found = {}, {}, 0
  for i = 1, count do
    local name = names[i]
    -- Lua can pass a command only some thousand arguments.
    if fetched[name] == nil and found < 2000 then
      found = found + 1
      fetched[name], keys[found], wanted[found] = false, key.host(name), name
    end
  end
  if found == 0 then return end
  local states = redis.call('MGET', unpack(keys))
  for i = 1, found do fetched[wanted[i]] = states[i] end
end

local function load_host(name)
  if hosts[name] then return hosts[name] end
  local packed = fetched[name]
  if packed == nil then packed = redis.call('GET', key.host(name)) end
  local state = packed and cmsgpack.unpack(packed) or {holders = {}, crawls = {}, grants = 0}
  local busy, is_shared = 0, false
  for owner, held in next, state.holders do
    if alive[owner] == nil then alive[owner] = is_alive(owner) end
    if alive[owner] then busy = busy + held else state.holders[owner] = nil end
  end
  for of_crawl, until_time in next, state.crawls do
    if until_time < now then
      state.crawls[of_crawl] = nil
    elseif of_crawl ~= crawl then
      is_shared = true
    end
  end
  state.crawls[crawl] = now
  -- Lua makes room for a field even to set it to nil.
  if state.crawl_delay and (state.crawl_delay_until or 0) < now then state.crawl_delay = nil end
  if state.auto and (state.auto_until or 0) < now then state.auto = nil end
  if call.auto and not is_address(name) then
    state.auto, state.auto_until = state.auto or call.auto.start, now + 120000
  end
  local host = {name = name, state = state, busy = busy, limits = strictest(name, state.crawls, is_shared)}
  hosts[name] = host
  return host
end

local function delay_of(host)
  local state = host.state
  if not (state.crawl_delay or state.slow or state.auto) then return host.limits.delay end
  return math.max(host.limits.delay, state.crawl_delay or 0, state.slow or 0, state.auto or 0)
end

local function held_until(host)
  local paused, open = host.state.paused_until or 0, host.state.open_until or 0
  return paused > open and paused or open
end

-- Jitter moves a start off the grid but not the grid, so gaps vary and the rate stays exact.
local function next_start(host)
  local state, limits, at = host.state, host.limits, now
  if state.last then
    local on_grid = state.grid + delay_of(host) * (1 + state.phase * limits.jitter)
    local after_last = state.last + (state.crawl_delay or 0)
    if on_grid > at then at = on_grid end
    if after_last > at then at = after_last end
  end
  if limits.interval > 0 and state.tat then
    at = math.max(at, state.tat - (limits.burst - 1) * limits.interval)
  end
  return at
end

-- Takes the host's next start, `at`. Returns {wait, gap, number of the grant, whether it is a probe}.
-- Where some URLs fail there follow: true, for its report to name the URL, and whether the probe
-- is best made with a URL that worked.
local function take_start(host, at)
  local state, limits, spacing = host.state, host.limits, delay_of(host)
  state.undo = {grid = state.grid, phase = state.phase, last = state.last, tat = state.tat}
  state.grid = at - spacing * (state.phase or 0) * limits.jitter
  state.phase, state.last, state.grants = math.random(), at, state.grants + 1
  if limits.interval > 0 then state.tat = math.max(state.tat or 0, at) + limits.interval end
  local gap = spacing > limits.interval and spacing or limits.interval
  local permit = {at - now, gap, state.grants, state.open_until ~= nil}
  if state.sections or state.open_until then
    permit[5], permit[6] = true, permit[4] and (state.probes or 0) % 2 == 0
  end
  return permit
end

-- Returns a permit, or nil and the time to try again. `rivals` is the count of workers among
-- which to share the host; `taker` names the queue that asks, so that queues take turns.
local function take_permit(host, taker, rivals)
  local state = host.state
  if held_until(host) > now then return nil, held_until(host) end
  if state.not_before and taker ~= 'inline' then
    if state.not_before > now then return nil, state.not_before end
    state.not_before = nil
  end
  local concurrency = state.open_until and 1 or host.limits.concurrency
  local at, free = next_start(host), concurrency - host.busy
  local promised = state.turn and state.turn ~= taker and state.turn_until > now
  if promised and (free <= 1 or delay_of(host) + host.limits.interval > 0) then
    return nil, math.max(at, now + TURN_POLL)
  end
  if free <= 0 or at > now + LOOKAHEAD then
    if state.served ~= taker and not promised then
      state.turn, state.turn_until = taker, at + TURN
      return nil, free <= 0 and math.max(at, now + TURN_POLL) or at
    end
    return nil, free <= 0 and math.max(at, now + RECHECK) or at
  end
  local mine = state.holders[call.owner] or 0
  if mine >= concurrency / rivals then return nil, now end
  state.holders[call.owner], host.busy, state.served = mine + 1, host.busy + 1, taker
  if state.turn and not promised then state.turn = nil end
  return take_start(host, at)
end

local function free_permit(host)
  local held = host.state.holders[call.owner]
  if held then
    host.state.holders[call.owner], host.busy = held > 1 and held - 1 or nil, host.busy - 1
  end
end

-- A permit without a job, or a new start for a permit that is already held.
-- Answers {permit} or {false, time until the host may be asked again, what holds it}.
local function ask(name, has_permit)
  local host = load_host(name)
  if held_until(host) > now then
    return {false, held_until(host) - now, host.state.gave_up and 'down' or 'pause'}
  end
  if has_permit then return {take_start(host, next_start(host))} end
  local permit, again = take_permit(host, 'inline', 1)
  return permit and {permit} or {false, again - now, ''}
end
