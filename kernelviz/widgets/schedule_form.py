from kernelviz.schedule.plan import Plan

full_name = Plan.full_name
