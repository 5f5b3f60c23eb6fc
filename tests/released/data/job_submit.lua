-- Gives each job submitted with --hwcoll=require its `hwcoll` licences, so that it waits in the
-- queue until its multicast addresses are free. slurm.conf needs:
--
--     JobSubmitPlugins=lua
--     Licenses=hwcoll:N
--
-- If you have no job_submit.lua, put this file beside slurm.conf and set min_nodes below.
-- If you have one, put this file beside it as hwcoll.lua, and add this after your functions:
--
--     dofile("/etc/slurm/hwcoll.lua").chain({min_nodes = 64})
--
-- Ours then run after yours, wherever yours return, unless they have rejected the job.

local hwcoll = {
    -- Set this to hwcoll_num_nodes. A job that cannot get so many nodes takes no licence.
    min_nodes = 1,
    -- hwcoll_addrs_per_job, which one licence stands for. If nil, it is read from a slingshot.conf
    -- beside this file. It is needed only for jobs with --hwcoll-addrs.
    addrs_per_job = nil,
}

local OPTION = "^_SLURM_SPANK_OPTION_slingshot_%s=(.*)"
local UNSET = 4294967294 -- Slurm's NO_VAL
local UNSET_16 = 65534 -- and NO_VAL16
local FOLDER = debug.getinfo(1, "S").source:match("^@(.*/)") or ""

-- Slurm shows us a heterogeneous job one component at a time. By user: did the first one
-- settle the matter, with --hwcoll or with a licence?
local first_component_chose = {}

local function given(number)
    return number and number < UNSET and number or nil
end

local function option_of(job, name)
    for _, entry in pairs(job.spank_job_env or {}) do
        local value = entry:match(OPTION:format(name))
        if value then
            return value
        end
    end
    return nil
end

local function mode_of(job)
    return option_of(job, "hwcoll")
end

local function requires(job)
    return mode_of(job) == "require"
end

local function count_in(entry)
    return entry == "hwcoll" and 1 or tonumber(entry:match("^hwcoll[:=](%d+)$") or "0")
end

-- Returns the list without our licence, and how many of that it had.
local function without_licence(list)
    local others, found = {}, 0
    for entry in (list or ""):gmatch("[^,;]+") do
        found = found + count_in(entry)
        if count_in(entry) == 0 then
            others[#others + 1] = entry
        end
    end
    return table.concat(others, ","), found
end

local function licences_in(list)
    return (select(2, without_licence(list)))
end

local function has_licence(list)
    return licences_in(list) > 0
end

-- The last value of a key in a file like slurm.conf, or in one that it includes.
local function setting_in(path, key, depth)
    local file = (depth or 0) < 8 and io.open(path)
    if not file then
        return nil
    end
    local text = (file:read("*a") or ""):gsub("#[^\n]*", ""):gsub("\\%s*\n", "")
    file:close()
    local found
    for line in text:gmatch("[^\r\n]+") do
        local word, rest = line:match("^%s*(%a+)[%s=]+(.-)%s*$")
        local _, equals = line:lower():find("%f[%w_]" .. key .. "%s*=")
        if word and word:lower() == "include" then
            local name = rest:gsub('"', "")
            local included = name:find("^/") and name or path:gsub("[^/]*$", "", 1) .. name
            found = setting_in(included, key, (depth or 0) + 1) or found
        elseif equals then
            found = line:sub(equals + 1):gsub('[%s"]+', " ")
        end
    end
    return found
end

local function licences_needed(job)
    local addrs = tonumber(option_of(job, "hwcoll_addrs") or "")
    if not addrs then
        return 1
    end
    local each = hwcoll.addrs_per_job or tonumber(
        (setting_in(FOLDER .. "slingshot.conf", "hwcoll_addrs_per_job") or ""):match("%d+") or "")
    if not each or each < 1 then
        slurm.log_user("slingshot: %s", "the job takes one licence, which may not cover "
            .. "--hwcoll-addrs; ask your administrator to set addrs_per_job in job_submit.lua")
        return 1
    end
    return math.max(math.ceil(math.min(addrs, UNSET) / each), 1)
end

local function refuse(reason)
    slurm.log_user("slingshot: %s", reason)
    return slurm.ESLURM_INVALID_LICENSES
end

local function add_licences(job_desc, list, needed)
    list = list or ""
    if list:find("|", 1, true) then
        return refuse("--hwcoll=require needs the licence hwcoll, which Slurm cannot add to a "
            .. "choice of licences (a|b); name one of them, or use --hwcoll=auto")
    end
    local others, found = without_licence(list)
    if found < needed then
        job_desc.licenses = (others == "" and "" or others .. ",") .. ("hwcoll:%d"):format(needed)
    end
    return slurm.SUCCESS
end

-- The sum of the counts in a constraint such as "[a*2&b*3]".
local function nodes_in_features(features)
    local nodes = 0
    for count in (features or ""):gmatch("%*(%d+)") do
        nodes = nodes + tonumber(count)
    end
    return nodes
end

-- The names in a list such as "a1,b[1-2]c[1,3]".
local function nodes_in_list(list)
    local nodes = 0
    local counted = (list or ""):gsub("%b[]", function(ranges)
        local size = 0
        for first, last in ranges:gmatch("(%d+)%-?(%d*)") do
            size = size + (tonumber(last) or tonumber(first)) - tonumber(first) + 1
        end
        return "[" .. size .. "]"
    end)
    for name in counted:gmatch("[^,%s]+") do
        local product = 1
        for size in name:gmatch("%[(%d+)") do
            product = product * tonumber(size)
        end
        nodes = nodes + product
    end
    return nodes
end

local function nodes_for_cpus(job_desc)
    local function or_one(number)
        return number and number > 0 and number < UNSET_16 and number or 1
    end
    local for_tasks = or_one(job_desc.cpus_per_task) * or_one(job_desc.ntasks_per_node)
    local per_node = math.max(for_tasks, or_one(job_desc.pn_min_cpus))
    return math.floor((given(job_desc.min_cpus) or 1) / per_node)
end

local function nodes_in_partitions(names, part_list)
    local nodes, named = 0, names and "," .. names .. ","
    for name, partition in pairs(part_list or {}) do
        if named and named:find("," .. name .. ",", 1, true)
            or not named and partition.flag_default == 1 then
            nodes = math.max(nodes, partition.min_nodes)
        end
    end
    return nodes
end

local function positive(number)
    return given(number) and number > 0 and number or nil
end

-- When in doubt, too many: a spare licence costs less than a job that fails for want of one.
-- For an update, job_desc has only what changes, and job_rec the rest.
local function most_nodes(job_desc, part_list, job_rec)
    if positive(job_desc.max_nodes) then
        return job_desc.max_nodes
    end
    local wanted = math.max(
        given(job_desc.min_nodes) or 1,
        given(job_desc.num_tasks) or 1,
        nodes_in_list(job_desc.req_nodes),
        nodes_for_cpus(job_desc),
        nodes_in_features(job_desc.features),
        nodes_in_features(job_desc.prefer),
        nodes_in_partitions(job_desc.partition or job_rec and "", part_list),
        -- Such as --gpus, which may be spread over any number.
        (job_desc.tres_per_job or "") ~= "" and math.huge or 1)
    return math.min(wanted, job_rec and positive(job_rec.max_nodes) or math.huge)
end

-- Lua cannot ask Slurm which licences exist. The files are only a guess, so they decide nothing.
local function warn_unless_defined(needed)
    local defined = setting_in(os.getenv("SLURM_CONF") or FOLDER .. "slurm.conf", "licenses")
    local total = licences_in((defined or ""):gsub(" ", ","))
    if total == 0 then
        slurm.log_user("slingshot: %s", "--hwcoll=require needs the licence hwcoll, which "
            .. "slurm.conf does not seem to define; ask your administrator to add "
            .. "Licenses=hwcoll:N, or use --hwcoll=auto")
    elseif total < needed then
        slurm.log_user("slingshot: %s", ("--hwcoll-addrs needs %d hwcoll licences, and the cluster "
            .. "has only %d; ask for fewer addresses"):format(needed, total))
    end
end

-- A heterogeneous job has one record, and Slurm wants its licences on the first component.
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
        local needed = licences_needed(job_desc)
        status = add_licences(job_desc, job_desc.licenses, needed)
        warn_unless_defined(needed)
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
        if list and licences_in(list) < licences_in(job_rec.licenses) then
            return refuse("a job keeps its hwcoll licences until it ends")
        end
        return slurm.SUCCESS
    end
    -- An update that leaves the size alone counts as one node, which is no growth.
    local grown = not held
        and most_nodes(job_desc, part_list, job_rec) >= math.max(hwcoll.min_nodes, 2)
    if requires(job_rec) and (held and list or grown) then
        return add_licences(job_desc, list or job_rec.licenses, licences_needed(job_rec))
    end
    return slurm.SUCCESS
end

local function after(theirs, ours)
    if theirs == ours then
        return ours
    end
    return function(...)
        -- Slurm takes a function that returns no number to have accepted the job.
        local status = tonumber(theirs(...) or slurm.SUCCESS) or slurm.SUCCESS
        return status == slurm.SUCCESS and ours(...) or status
    end
end

function hwcoll.chain(settings)
    for name, value in pairs(settings or {}) do
        assert(name == "min_nodes" or name == "addrs_per_job", "hwcoll.lua has no setting " .. name)
        hwcoll[name] = value
    end
    slurm_job_submit = after(slurm_job_submit, hwcoll.submit)
    slurm_job_modify = after(slurm_job_modify, hwcoll.modify)
end

slurm_job_submit = slurm_job_submit or hwcoll.submit
slurm_job_modify = slurm_job_modify or hwcoll.modify

return hwcoll
