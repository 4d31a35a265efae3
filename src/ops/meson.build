# The registry, in the manual's order. NAME.c defines voxen_op_NAME.
operators = [
  'input',
  'conv',
  'channelwise',
  'linear',
  'pool',
  'attention',
  'batch_norm',
  'instance_norm',
  'layer_norm',
  'group_norm',
  'softmax',
  'activation',
  'relu',
  'dropout',
  'drop_path',
  'add',
  'multiply',
  'divide',
  'concat',
  'cast',
  'argmax',
  'global_pool',
  'spread',
  'broadcast',
  'union',
  'prune',
  'quantize',
  'slice',
]

entries = []
foreach name : operators
  engine_sources += files(name + '.c')
  entries += 'X(voxen_op_@0@)'.format(name)
endforeach
configure_file(
  output: 'operator_list.h',
  configuration: {'VOXEN_FOR_EACH_OPERATOR(X)': ' '.join(entries)},
)

engine_sources += files(
  'layer/attributes.c',
  'layer/layer.c',
  'layer/map_store.c',
  'layer/registry.c',
  'layer/window.c',
  'parts/attention.c',
  'parts/drop.c',
  'parts/duplicates.c',
  'parts/joint_norm.c',
  'parts/point_moves.c',
  'parts/product.c',
  'parts/reduce.c',
  'parts/row_norm.c',
  'parts/weights.c',
)
