-- A host's permits, shared by all crawls. Its state is one msgpack map:
--   holders       owner -> permits held          crawls    crawl -> until when its limits count
--   grid, phase   the last start, on an even grid, and the share of jitter that the next one adds
--   last, tat     the last start; the token bucket's time (GCRA)
--   served, turn  who had the last permit; who gets the next, until turn_until
--   and what feedback.lua, sections.lua and probes.lua keep.
local LOOKAHEAD = 20       -- a permit is handed out at most this long before its start
local RECHECK = 1000       -- a full host is looked at again then, in case its holder died
local TURN, TURN_POLL = 300, 50
local HOST_TTL = 3600000

-- An address that several hosts share has permits like a host, under a name that ends like this.
local function is_address(name) return string.sub(name, -2) == '.@' end

local hosts, alive = {}, {[call.owner] = true}

local function load_host(name)
  if hosts[name] then return hosts[name] end
  local packed = redis.call('GET', key.host(name))
  local state = packed and cmsgpack.unpack(packed) or {holders = {}, crawls = {}, grants = 0}
  local busy = 0
  for owner, held in pairs(state.holders) do
    if alive[owner] == nil then alive[owner] = redis.call('EXISTS', key.alive(owner)) == 1 end
    if alive[owner] then busy = busy + held else state.holders[owner] = nil end
  end
  for of_crawl, until_time in pairs(state.crawls) do
    if until_time < now then state.crawls[of_crawl] = nil end
  end
  state.crawls[crawl] = now
  if (state.crawl_delay_until or 0) < now then state.crawl_delay = nil end
  if (state.auto_until or 0) < now then state.auto = nil end
  if call.auto and not is_address(name) then
    state.auto, state.auto_until = state.auto or call.auto.start, now + 120000
  end
  hosts[name] = {name = name, state = state, busy = busy, limits = strictest(name, state.crawls)}
  return hosts[name]
end

local function delay_of(host)
  local state = host.state
  return math.max(host.limits.delay, state.crawl_delay or 0, state.slow or 0, state.auto or 0)
end

local function held_until(host)
  return math.max(host.state.paused_until or 0, host.state.open_until or 0)
end

-- Jitter moves a start off the grid but not the grid, so gaps vary and the rate stays exact.
local function next_start(host)
  local state, limits, at = host.state, host.limits, now
  if state.last then
    at = math.max(at, state.grid + delay_of(host) * (1 + state.phase * limits.jitter),
                  state.last + (state.crawl_delay or 0))
  end
  if limits.interval > 0 and state.tat then
    at = math.max(at, state.tat - (limits.burst - 1) * limits.interval)
  end
  return at
end

-- Takes the host's next start. Returns {wait, gap, number of the grant, whether it is a probe}.
-- Where some URLs fail there follow: true, for its report to name the URL, and whether the probe
-- is best made with a URL that worked.
local function take_start(host)
  local state, limits = host.state, host.limits
  local at, spacing = next_start(host), delay_of(host)
  state.undo = {grid = state.grid, phase = state.phase, last = state.last, tat = state.tat}
  state.grid = at - spacing * (state.phase or 0) * limits.jitter
  state.phase, state.last, state.grants = math.random(), at, state.grants + 1
  if limits.interval > 0 then state.tat = math.max(state.tat or 0, at) + limits.interval end
  local permit = {at - now, math.max(spacing, limits.interval), state.grants, state.open_until ~= nil}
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
  if not promised then state.turn = nil end
  return take_start(host)
end

local function free_permit(host)
  local held = host.state.holders[call.owner]
  if held then
    host.state.holders[call.owner], host.busy = held > 1 and held - 1 or nil, host.busy - 1
  end
end

local function save_hosts()
  for name, host in pairs(hosts) do
    local wait = math.ceil(math.max(next_start(host), held_until(host)) - now)
    host.state.crawls[crawl] = now + wait + 60000
    redis.call('SET', key.host(name), cmsgpack.pack(host.state), 'PX', wait + HOST_TTL)
  end
end
