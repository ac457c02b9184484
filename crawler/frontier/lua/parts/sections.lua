-- Breakers for parts of a host. A section is the start of a URL: an origin, a folder, a path with
-- any query, or a path up to its first digit. A host has `sections` in its state only while some of
-- its URLs fail. Each holds:
--   strikes, at, failure   its failures since its last success, and the time and name of the last
--   since, open_until, cooldown   once its breaker is open
--   band                   which lanes its jobs are set aside in. See probes.lua
--   robots, gave_up        for an origin whose robots.txt is unreachable
--   out_since, grant       the probe that is under way
--   probes, rest_until     how many have failed; until when a slow one must not be repeated
--   was_cut                one of its downloads was cut short. See shelving.lua
local DEEPEST, MOST_SECTIONS, STRIKES_LAST, BANDS = 4, 64, 600000, 50000
-- Beside other work, a section's probes take a tenth of one permit's time.
local REST = 9
-- In place of a failure, for a section that may be only slow.
local OVERDUE = 'overdue'

-- The sections that a URL is in, widest first.
local function sections_of(url)
  local names, from = {}, (string.find(url, '//', 1, true) or 0) + 2
  local path = string.find(url, '[/?]', from)
  if not path then return {url .. '/'} end
  local query = string.find(url, '?', path, true) or #url
  local digit = string.find(url, '%d', path)
  for at = path, math.min(query, path + 200) do
    if #names > DEEPEST then break end
    if string.find(string.sub(url, at, at), '[/?]') or at + 1 == digit then
      names[#names + 1] = string.sub(url, 1, at)
    end
  end
  if string.sub(url, path, path) == '?' then names[1] = string.sub(url, 1, path - 1) .. '/' end
  return names
end

local function open_section_of(state, url)
  if not (state.sections and url) then return nil end
  for _, name in ipairs(sections_of(url)) do
    local section = state.sections[name]
    if section and section.since then return section end
  end
end

local function section_in_band(state, band)
  for _, section in pairs(state.sections or {}) do
    if section.band == band then return section end
  end
end

-- Forgets old failures and, where there are too many, the sections with the least against them.
local function prune_sections(state)
  local names, sections = {}, state.sections or {}
  for name, section in pairs(sections) do
    local ends = section.since and section.open_until + HOST_TTL or section.at + STRIKES_LAST
    if ends < now then sections[name] = nil else names[#names + 1] = name end
  end
  if #names > MOST_SECTIONS then
    local function weight(name) return sections[name].strikes * STRIKES_LAST + sections[name].at end
    table.sort(names, function(a, b) return weight(a) > weight(b) end)
    for i = MOST_SECTIONS + 1, #names do sections[names[i]] = nil end
  end
  if #names == 0 then state.sections = nil end
end

local function open_section(state, section)
  local band = now % BANDS + 1
  while section_in_band(state, band) do band = band % BANDS + 1 end
  section.band, section.since, section.open_until, section.probes = band, now, now, 0
end

local function prolong_section(section)
  local breaker = call.breaker
  if section.out_since then section.rest_until = now + REST * (now - section.out_since) end
  section.out_since, section.grant, section.probes = nil, nil, section.probes + 1
  if section.open_until > now then return end
  section.cooldown = math.min(section.cooldown and section.cooldown * 2 or breaker.first, breaker.longest)
  section.open_until = now + section.cooldown
end

-- Without its robots.txt none of an origin's jobs can go, so its breaker opens at once.
local function hold_origin(host, section, report)
  if not section.since then open_section(host.state, section) end
  if not section.robots then section.robots, section.since, section.strikes = true, now, 1 end
  if now - section.since >= call.breaker.give_up then section.gave_up = now end
  prolong_section(section)
  section.open_until = math.max(section.open_until, now + (report.pause or 0))
  redis.call('ZREMRANGEBYSCORE', key.held_origins, '-inf', now - HOST_TTL)
  redis.call('ZADD', key.held_origins, section.open_until, host.name)
end

local function strike_sections(host, names, report)
  local state = host.state
  local open = not report.robots and open_section_of(state, report.url)
  if open then
    open.at, open.failure = now, report.failure
    -- Answers to requests from before the breaker opened say nothing new.
    local is_news = open.out_since or now >= math.max(open.open_until, open.since + call.breaker.first)
    return is_news and prolong_section(open)
  end
  -- The narrowest section that explains the failures takes them all.
  for depth = #names, 1, -1 do
    local section = state.sections[names[depth]] or {strikes = 0}
    state.sections[names[depth]] = section
    section.strikes, section.at, section.failure = section.strikes + report.strike, now, report.failure
    if report.robots then return hold_origin(host, section, report) end
    if section.strikes > 0.999 then
      for wider = 1, depth - 1 do state.sections[names[wider]] = nil end
      return open_section(state, section)
    end
  end
end

local function judge_sections(host, report)
  local state, names = host.state, sections_of(report.url)
  state.sections = state.sections or {}
  if report.strike then
    strike_sections(host, names, report)
  else
    for _, name in ipairs(names) do state.sections[name] = nil end
  end
  prune_sections(state)
end

-- A probe that never went out leaves its turn to another.
local function forget_probe(state, grant)
  for _, section in pairs(state.sections) do
    if section.grant == grant then section.out_since, section.grant = nil end
  end
end
