-- Gives each job submitted with --hwcoll=require one `hwcoll` licence, so that it waits in the
-- queue until its multicast addresses are free. slurm.conf needs:
--
--     JobSubmitPlugins=lua
--     Licenses=hwcoll:N
--
-- If you have no job_submit.lua, put this file beside slurm.conf and set min_nodes below.
-- If you have one, put this file beside it as hwcoll.lua and call it last:
--
--     local hwcoll = dofile("/etc/slurm/hwcoll.lua")
--     hwcoll.min_nodes = 64
--
--     function slurm_job_submit(job_desc, part_list, submit_uid)
--         -- your own rules
--         return hwcoll.submit(job_desc, part_list, submit_uid)
--     end
--
--     function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
--         -- your own rules
--         return hwcoll.modify(job_desc, job_rec, part_list, modify_uid)
--     end

local hwcoll = {
    -- Set this to hwcoll_num_nodes. A job that cannot get so many nodes takes no licence.
    min_nodes = 1,
}

local OPTION = "^_SLURM_SPANK_OPTION_slingshot_hwcoll=(.*)"
local UNSET = 4294967294 -- Slurm's NO_VAL
local FOLDER = debug.getinfo(1, "S").source:match("^@(.*/)") or ""

-- Slurm shows us a heterogeneous job one component at a time. By user: did the first one
-- settle the matter, with --hwcoll or with a licence?
local first_component_chose = {}

local function given(number)
    return number and number < UNSET and number or nil
end

local function mode_of(job)
    for _, entry in pairs(job.spank_job_env or {}) do
        local mode = entry:match(OPTION)
        if mode then
            return mode
        end
    end
    return nil
end

local function requires(job)
    return mode_of(job) == "require"
end

local function is_ours(entry)
    return entry == "hwcoll" or entry:find("^hwcoll[:=]0*[1-9]%d*$") ~= nil
end

-- Returns the list without our licence, and whether it had it.
local function without_licence(list)
    local others, found = {}, false
    for entry in (list or ""):gmatch("[^,;]+") do
        if is_ours(entry) then
            found = true
        else
            others[#others + 1] = entry
        end
    end
    return table.concat(others, ","), found
end

local function has_licence(list)
    return (select(2, without_licence(list)))
end

local function refuse(reason)
    slurm.log_user("slingshot: %s", reason)
    return slurm.ESLURM_INVALID_LICENSES
end

local function add_licence(job_desc, list)
    list = list or ""
    if list:find("|", 1, true) then
        return refuse("--hwcoll=require needs the licence hwcoll, which Slurm cannot add to a "
            .. "choice of licences (a|b); name one of them, or use --hwcoll=auto")
    end
    if not has_licence(list) then
        job_desc.licenses = (list == "" and "" or list .. ",") .. "hwcoll:1"
    end
    return slurm.SUCCESS
end

-- When in doubt, too many: a spare licence costs less than a job that fails for want of one.
local function most_nodes(job_desc, part_list)
    if given(job_desc.max_nodes) and job_desc.max_nodes > 0 then
        return job_desc.max_nodes
    end
    if job_desc.tres_per_job then -- such as --gpus, which may be spread over any number
        return math.huge
    end
    local nodes = math.max(given(job_desc.min_nodes) or 1, given(job_desc.num_tasks) or 1)
    local named = job_desc.partition and "," .. job_desc.partition .. ","
    for name, partition in pairs(part_list or {}) do
        if named and named:find("," .. name .. ",", 1, true)
            or not named and partition.flag_default == 1 then
            nodes = math.max(nodes, partition.min_nodes)
        end
    end
    return nodes
end

-- Lua cannot ask Slurm which licences exist. The files are only a guess, so they decide nothing.
local function conf_defines_licence(path, depth)
    local file = depth < 8 and io.open(path)
    if not file then
        return false
    end
    local text = "\n" .. (file:read("*a") or ""):gsub("#[^\n]*", ""):gsub("\\%s*\n", "")
    file:close()
    for word, rest in text:gmatch("\n[ \t]*(%a+)([^\n]*)") do
        local value = rest:gsub('[%s"]', ""):gsub("^=", "")
        if word:lower() == "licenses" and has_licence(value) then
            return true
        end
        local included = value:find("^/") and value or FOLDER .. value
        if word:lower() == "include" and conf_defines_licence(included, depth + 1) then
            return true
        end
    end
    return false
end

-- One licence covers a heterogeneous job, and Slurm wants it on the first component.
local function submit_later_component(job_desc)
    if not requires(job_desc) then
        return slurm.SUCCESS
    end
    if first_component_chose[job_desc.user_id] == false then
        return refuse("give --hwcoll=require with the first component of a heterogeneous job")
    end
    if has_licence(job_desc.licenses) then
        job_desc.licenses = without_licence(job_desc.licenses)
    end
    return slurm.SUCCESS
end

function hwcoll.submit(job_desc, part_list, submit_uid)
    local component = given(job_desc.het_job_offset)
    if component and component > 0 then
        return submit_later_component(job_desc)
    end
    local status = slurm.SUCCESS
    -- The size of a heterogeneous job is not known yet.
    if requires(job_desc)
        and (component or most_nodes(job_desc, part_list) >= hwcoll.min_nodes) then
        status = add_licence(job_desc, job_desc.licenses)
        if not conf_defines_licence(os.getenv("SLURM_CONF") or FOLDER .. "slurm.conf", 0) then
            slurm.log_user("slingshot: %s", "--hwcoll=require needs the licence hwcoll, which "
                .. "slurm.conf does not seem to define; ask your administrator to add "
                .. "Licenses=hwcoll:N, or use --hwcoll=auto")
        end
    end
    if component then
        local chose = mode_of(job_desc) ~= nil or has_licence(job_desc.licenses)
        first_component_chose[job_desc.user_id] = chose
    end
    return status
end

function hwcoll.modify(job_desc, job_rec, part_list, modify_uid)
    local list, held = job_desc.licenses, has_licence(job_rec.licenses)
    if list and modify_uid == 0 then
        return slurm.SUCCESS
    end
    if (given(job_rec.het_job_offset) or 0) > 0 then
        -- Slurm hands the first component's update, our addition included, to the others.
        if has_licence(list) then
            job_desc.licenses = without_licence(list)
        end
        return slurm.SUCCESS
    end
    local pending = job_rec.job_state % 256 == 0 -- the higher bits are flags
    if not pending then
        -- Its addresses stay reserved until it ends, so the next job would find none.
        if held and list and not has_licence(list) then
            return refuse("a job keeps its hwcoll licence until it ends")
        end
        return slurm.SUCCESS
    end
    local resized = given(job_desc.min_nodes) or given(job_desc.num_tasks)
    local grown = not held and resized and most_nodes(job_desc) >= hwcoll.min_nodes
    if requires(job_rec) and (held and list or grown) then
        return add_licence(job_desc, list or job_rec.licenses)
    end
    return slurm.SUCCESS
end

slurm_job_submit = slurm_job_submit or hwcoll.submit
slurm_job_modify = slurm_job_modify or hwcoll.modify

return hwcoll
