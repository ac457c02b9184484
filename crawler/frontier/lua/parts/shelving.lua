-- Opens the breaker of a section whose downloads are overdue, long before they time out.
local SAMPLED_LANES, SAMPLES = 8, 16

local function is_within(url, name)
  for _, own in ipairs(sections_of(url)) do
    if own == name then return true end
  end
end

-- The narrowest section that has all of `urls`, if that is less than their origin.
local function common_section(urls)
  local names = sections_of(urls[1])
  for depth = #names, 2, -1 do
    local has_all = true
    for _, url in ipairs(urls) do has_all = has_all and is_within(url, names[depth]) end
    if has_all then return names[depth] end
  end
end

-- Whether a sample of the host's queues shows a job that is in none of these sections, nor a failing one.
local function has_job_outside(host, names)
  for _, pool in ipairs(redis.call('SMEMBERS', key.pools)) do
    local lanes, sizes = lanes_between(pool, host.name, '-inf', ASIDE)
    for i = 1, math.min(#lanes, SAMPLED_LANES) do
      for sample = 0, math.min(sizes[i], SAMPLES) - 1 do
        local index = sizes[i] <= SAMPLES and sample or probe_index(sizes[i], sample, 0)
        local url = url_of(redis.call('LINDEX', key.queue(pool, host.name, lanes[i]), index))
        local is_outside = url and not open_section_of(host.state, url)
        for _, name in ipairs(names) do is_outside = is_outside and not is_within(url, name) end
        if is_outside then return true end
      end
    end
  end
end

-- False if no job would gain by it. `earlier` is the URL of the host's last cut, which may show the
-- section to be wider than these do. `longest` is the time that its next probe may take.
local function shelve_overdue(host, urls, earlier, longest)
  local names = {earlier and common_section({earlier, unpack(urls)}) or common_section(urls)}
  if #names == 0 then
    for i, url in ipairs(urls) do names[i] = table.remove(sections_of(url)) end
  end
  if not has_job_outside(host, names) then return false end
  local state = host.state
  state.sections = state.sections or {}
  for _, name in ipairs(names) do
    local section = state.sections[name] or {strikes = 0}
    state.sections[name] = section
    if not section.since then
      open_section(state, section)
      section.failure = OVERDUE
    end
    prolong_section(section)
    section.at, section.was_cut, section.rest_until = now, true, now + REST * longest
  end
  prune_sections(state)
  return true
end
