-- Which job of a troubled host goes next. A healthy host never comes here.
--
-- The jobs of a failing section are set aside as they reach the front: they move to lanes below
-- every real priority, one band of lanes a section. They are still queued, and whatever reads or
-- drains a queue finds them as it does any other.
local BAND = 1e9
-- Beside other work, one start in this many goes to a job that was set aside.
local SHARE = 25
-- A section with no more jobs than this is not worth waiting for: they are tried, last.
local FEW = 100
local FIRST_REACH, PROBE_PATIENCE, LONGEST_PROBE, MOST_LANES = 8, 2000, 200000, 256
-- Bounds the time for which one call keeps Redis busy.
local moves_left = 500

local function is_aside(lane) return lane < -ASIDE end
local function band_of(lane) return math.floor((-lane - ASIDE) / BAND + 0.5) end
local function priority_of(lane) return is_aside(lane) and lane + ASIDE + band_of(lane) * BAND or lane end

-- A payload is a msgpack map whose first field is the URL. cmsgpack cannot read all of the rest.
local function url_of(entry)
  local at = #entry - #payload_of(entry) + 1
  at = at + (string.byte(entry, at) == 0xde and 3 or 1)
  local field, kind = string.byte(entry, at, at + 1)
  if field ~= 0 or not kind then return nil end
  local size = ({[0xd9] = 1, [0xda] = 2, [0xdb] = 4})[kind] or 0
  local length = size > 0 and struct.unpack('>I' .. size, entry, at + 2) or kind - 0xa0
  return string.sub(entry, at + 2 + size, at + 1 + size + length)
end

local function lanes_between(queue, name, low, high)
  local lanes = redis.call('ZRANGEBYSCORE', key.lanes(queue, name), low, high, 'LIMIT', 0, MOST_LANES)
  local sizes, total = {}, 0
  for i, lane in ipairs(lanes) do
    lanes[i], sizes[i] = tonumber(lane), redis.call('LLEN', key.queue(queue, name, lane))
    total = total + sizes[i]
  end
  return lanes, sizes, total
end

-- Where in a queue a probe is taken from: first the back, then places that fill the gaps evenly.
-- The front holds the jobs that already failed.
local function probe_index(size, probes, failed)
  local skipped = math.min(failed, size - 1)
  local place = 1 - probes * 0.382 % 1
  return math.min(skipped + math.floor(place * (size - skipped)), size - 1)
end

local function section_at(host, queue, lane, index)
  if not host.state.sections then return nil end
  local entry = redis.call('LINDEX', key.queue(queue, host.name, lane), index)
  return open_section_of(host.state, url_of(entry))
end

local function set_aside(host, queue, lane, section)
  local entry, top = pop(queue, host.name, lane)
  local priority = math.max(math.min(priority_of(lane), BAND / 2 - 1), 1 - BAND / 2)
  local aside = priority - ASIDE - section.band * BAND
  if redis.call('RPUSH', key.queue(queue, host.name, aside), entry) == 1 then
    redis.call('ZADD', key.lanes(queue, host.name), -aside, aside)
  end
  moves_left, section.run, host.state.aside_until = moves_left - 1, (section.run or 0) + 1, now + STRIKES_LAST
  return top or aside
end

-- A choice is {lane, index, section (if it is that one's probe), doomed}, or {again} for none yet.
local function later() return {again = now + LOOKAHEAD} end

-- Sets jobs aside until the front one is in no failing section. Returns the top lane, and a choice
-- if that is as far as it can go. After a long run of one section's jobs the next is a probe, so
-- that a few bad URLs do not have a whole healthy queue moved. Each failure reaches further.
local function sift(host, queue, top)
  while not is_aside(top) do
    local section = section_at(host, queue, top, 0)
    if not section then break end
    if moves_left <= 0 then return top, later() end
    local is_far = (section.run or 0) >= FIRST_REACH * 4 ^ section.probes
    if is_far and not (section.robots or section.was_cut or host.state.open_until) then
      if not section.out_since then return top, {lane = top, section = section} end
      if now < section.out_since + PROBE_PATIENCE then
        return top, {again = section.out_since + PROBE_PATIENCE}
      end
    end
    set_aside(host, queue, top, section)
    top = top_priority(queue, host.name)
  end
  return top
end

local function host_probe(host, queue, top)
  local state = host.state
  local lanes, sizes, total = lanes_between(queue, host.name, '-inf', is_aside(top) and '+inf' or ASIDE)
  local index, i = probe_index(total, state.probes or 0, state.failures or 0), 1
  while index >= sizes[i] do index, i = index - sizes[i], i + 1 end
  if section_at(host, queue, lanes[i], index) and not section_at(host, queue, top, 0) then
    return {lane = top}
  end
  return {lane = lanes[i], index = index}
end

-- When a failing section may have its next job, and whether that is a probe.
local function section_turn(host, section, jobs, has_other_work)
  local is_held = section.robots
                  or (jobs > FEW and section.failure ~= OVERDUE and now < section.since + call.breaker.give_up)
  if not (is_held or has_other_work) then
    -- One permit stays free for healthy jobs that may come.
    return host.busy < math.max(host.limits.concurrency - 1, 1) and now or now + RECHECK, false
  end
  if section.out_since and host.busy > 0 and now < section.out_since + LONGEST_PROBE then
    return now + RECHECK, true
  end
  return math.max(section.open_until, has_other_work and section.rest_until or 0), true
end

local function choose_aside(host, queue, has_other_work)
  local state, again, jobs = host.state, math.huge, {}
  local lanes, sizes = lanes_between(queue, host.name, ASIDE, '+inf')
  for i, lane in ipairs(lanes) do jobs[band_of(lane)] = (jobs[band_of(lane)] or 0) + sizes[i] end
  for turn = 1, #lanes do
    local i = (turn + (state.aside_turns or 0)) % #lanes + 1
    local lane, section = lanes[i], section_in_band(state, band_of(lanes[i]))
    state.aside_until = now + STRIKES_LAST
    if not section then
      -- Its own section has recovered, but its jobs may be in another that fails.
      local other = section_at(host, queue, lane, 0)
      while other and moves_left > 0 do
        other = set_aside(host, queue, lane, other) == lane and section_at(host, queue, lane, 0)
        sizes[i] = sizes[i] - 1
      end
      if not other and sizes[i] > 0 then return {lane = lane} end
      again = later().again
    elseif section.gave_up and section_at(host, queue, lane, 0) == section
        and born_of(redis.call('LINDEX', key.queue(queue, host.name, lane), 0)) <= section.gave_up then
      return {lane = lane, doomed = true}
    else
      local at, is_probe = section_turn(host, section, jobs[band_of(lane)], has_other_work)
      if at <= now and not is_probe then return {lane = lane} end
      if at <= now then
        return {lane = lane, index = probe_index(sizes[i], section.probes, 0), section = section}
      end
      again = math.min(again, at)
    end
  end
  return {again = again}
end

local function choose(host, queue, top)
  local state, choice = host.state, nil
  prune_sections(state)
  if (state.aside_until or 0) < now then state.aside_until = nil end
  if held_until(host) > now then return {again = held_until(host)} end
  -- A breaker that has only just opened is probed before any job is moved.
  if state.cooldown or not state.open_until then top, choice = sift(host, queue, top) end
  if choice then return choice end
  if state.open_until then return host_probe(host, queue, top) end
  if is_aside(top) then return choose_aside(host, queue, false) end
  if state.aside_until and state.grants >= (state.aside_grant or 0) + SHARE then
    choice = choose_aside(host, queue, true)
  end
  return choice and choice.lane and choice or {lane = top}
end

-- Brings the chosen job to the front of its lane, now that it has its permit.
local function take_choice(host, queue, choice)
  local state, list = host.state, key.queue(queue, host.name, choice.lane)
  if (choice.index or 0) > 0 then
    local entry = redis.call('LINDEX', list, choice.index)
    redis.call('LREM', list, -1, entry)
    redis.call('LPUSH', list, entry)
  end
  if choice.section then choice.section.out_since, choice.section.grant = now, state.grants end
  if is_aside(choice.lane) and not choice.doomed then
    state.aside_grant, state.aside_turns = state.grants, (state.aside_turns or 0) + 1
  elseif not choice.section then
    for _, section in pairs(state.sections or {}) do section.run = nil end
  end
  return choice.lane
end
