core_sources += files(
  'identity.cpp',
  'live.cpp',
  'match.cpp',
  'pairing.cpp',
  'plan.cpp',
  'plan_optimizer.cpp',
  'plan_tree.cpp',
  'restoration.cpp',
  'stateful.cpp',
  'survey.cpp',
  'transfer.cpp',
)
