import { keyList, PipelineError, suggest, type ResourceSpec, type Unit } from '@millrace/core';
import { readData, Scope } from '@millrace/streams';
import { SOURCE, type ResourceTree, type Source } from './define.js';
import { TransformerGraph } from './graph.js';

const flatten = (tree: ResourceTree): ResourceTree[] => [tree, ...tree.children.flatMap(flatten)];

/** What must run for the chosen resources to load. */
function prune(tree: ResourceTree, chosen: readonly string[] | undefined): ResourceTree[] {
  const children = tree.children.flatMap((child) => prune(child, chosen));
  const isSelected = chosen ? chosen.includes(tree.name) : tree.options.selected !== false;
  return isSelected || children.length > 0 ? [{ ...tree, children }] : [];
}

/** The specs of a tree, parents first. */
function listSpecs(tree: ResourceTree, chosen: readonly string[] | undefined, parent?: ResourceSpec): ResourceSpec[] {
  const { name, batch, parentKey, options: declared } = tree;
  const options = { ...declared };
  if (chosen) options.selected = chosen.includes(name);
  // A transformer with a cursor gives only its new rows, which cannot take the place of the earlier ones.
  const follows = parent !== undefined && declared.writeDisposition === undefined && !declared.incremental;
  if (follows) options.writeDisposition = parent.options.writeDisposition;
  const isLeftOut = declared.selected !== false && options.selected === false;
  const spec: ResourceSpec = { name, options, from: parent?.name, batch, parentKey, follows, isLeftOut };
  return [spec, ...tree.children.flatMap((child) => listSpecs(child, chosen, spec))];
}

/** Refuses an `after` that names no resource of the source. One that the run leaves out is no error. */
function checkAfter(source: Source): void {
  const all = source[SOURCE].flatMap(flatten);
  const names = all.map(({ name }) => name);
  for (const { name, options } of all) {
    const unknown = keyList(options.after).find((earlier) => !names.includes(earlier));
    if (unknown === undefined) continue;
    throw new PipelineError(
      'INVALID_OPTION',
      `Resource "${name}": "after" names "${unknown}", which is not a resource of "${source.name}". ${suggest(unknown, names)}`,
    );
  }
}

function unitOf(source: Source, declared: ResourceTree, root: ResourceTree, chosen?: readonly string[]): Unit {
  const [resource, ...transformers] = listSpecs(root, chosen) as [ResourceSpec, ...ResourceSpec[]];
  const running = flatten(root).map(({ name }) => name);
  // By the signal of the reading, since a worker reads one unit many times.
  const readings = new WeakMap<AbortSignal, Scope>();
  const unit: Unit = {
    source: source.name,
    namedBy: source.namedBy,
    resource,
    transformers,
    changeLog: root.changeLog,
    idleTransformers: flatten(declared)
      .map(({ name }) => name)
      .filter((name) => !running.includes(name)),
    async *read(context, read) {
      const scope = new Scope(context.signal);
      readings.set(context.signal, scope);
      const { signal } = scope;
      try {
        signal.throwIfAborted();
        yield* readData(root.call({ ...context, signal }), { ...read, signal });
      } finally {
        scope.detach();
      }
    },
  };
  if (root.children.length === 0) return unit;
  return {
    ...unit,
    async transform(pages, sink, signal) {
      const scope = new Scope(signal);
      // The resource may be waiting on its signal, and the graph cannot settle before it has closed.
      scope.signal.addEventListener('abort', () => readings.get(signal)?.close(scope.signal.reason));
      await new TransformerGraph(sink, scope).feed(pages, root.children);
      scope.detach();
      scope.signal.throwIfAborted();
    },
  };
}

export const namesIn = (sources: readonly Source[]): string[] => [
  ...new Set(sources.flatMap((source) => source[SOURCE].flatMap(flatten).map(({ name }) => name))),
];

/** The units of one run. `chosen` is its `resources` option. */
export function compile(sources: readonly Source[], chosen?: readonly string[]): Unit[] {
  const seen = new Set<string>();
  for (const source of sources) {
    checkAfter(source);
    for (const { name } of source[SOURCE].flatMap(flatten)) {
      const identity = JSON.stringify([source.name, name]);
      if (seen.has(identity)) {
        const advice =
          'They would share one cursor. Give each source its own name, such as @source({ name: (self) => self.tenant }).';
        throw new PipelineError(
          'INVALID_SOURCE',
          `Two sources named "${source.name}" both have a resource "${name}". ${advice}`,
        );
      }
      seen.add(identity);
    }
  }
  const names = namesIn(sources);
  const unknown = chosen?.find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw new PipelineError(
      'INVALID_OPTION',
      `"resources" names "${unknown}", but there is no such resource. ${suggest(unknown, names)}`,
    );
  return sources.flatMap((source) =>
    source[SOURCE].flatMap((declared) => prune(declared, chosen).map((root) => unitOf(source, declared, root, chosen))),
  );
}
