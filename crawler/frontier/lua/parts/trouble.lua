-- The code for hosts with failing URLs. Redis builds a script's functions anew at every call, so
-- these are built only by a call that needs them.
-- Jobs that are set aside have lanes below minus this.
local ASIDE = 2e13
local built

local function is_troubled(state) return state.sections or state.open_until or state.aside_until end

local function trouble()
  if built then return built end
--@include sections probes shelving
  built = {judge_sections = judge_sections, forget_probe = forget_probe, choose = choose,
           take_choice = take_choice, priority_of = priority_of, shelve_overdue = shelve_overdue}
  return built
end
