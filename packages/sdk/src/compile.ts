import { keyList, PipelineError, suggest, type ResourceSpec, type Unit } from '@millrace/core';
import { readData, Scope } from '@millrace/streams';
import { SOURCE, type ResourceTree, type Source } from './define.js';
import { TransformerGraph } from './graph.js';

const flatten = (tree: ResourceTree): ResourceTree[] => [tree, ...tree.children.flatMap(flatten)];

/** Keeps the part of a tree that must run for the selected resources to load. */
function prune(tree: ResourceTree, selected: readonly string[] | undefined): ResourceTree[] {
  const children = tree.children.flatMap((child) => prune(child, selected));
  const isSelected = selected ? selected.includes(tree.name) : tree.options.selected !== false;
  return isSelected || children.length > 0 ? [{ ...tree, children }] : [];
}

/** Lists the specs of a tree, parents first. */
function listSpecs(tree: ResourceTree, selected: readonly string[] | undefined, parent?: ResourceSpec): ResourceSpec[] {
  const { name, batch, parentKey, options: declared } = tree;
  const options = { ...declared };
  if (selected) options.selected = selected.includes(name);
  // A transformer without a `writeDisposition` follows its parent: it takes the parent's. One with a cursor does not,
  // since it gives only its new rows, which cannot take the place of the earlier ones.
  const follows = parent !== undefined && declared.writeDisposition === undefined && !declared.incremental;
  if (follows) options.writeDisposition = parent.options.writeDisposition;
  const isLeftOut = declared.selected !== false && options.selected === false;
  const spec: ResourceSpec = { name, options, from: parent?.name, batch, parentKey, follows, isLeftOut };
  return [spec, ...tree.children.flatMap((child) => listSpecs(child, selected, spec))];
}

/** Refuses an `after` that names no resource of the source. One that the run leaves out is no error. */
function checkAfter(source: Source): void {
  const all = source[SOURCE].flatMap(flatten);
  const names = all.map(({ name }) => name);
  for (const { name, options } of all) {
    const unknown = keyList(options.after).find((earlier) => !names.includes(earlier));
    if (unknown === undefined) continue;
    const problem = `"after" names "${unknown}", which is not a resource of "${source.name}".`;
    throw new PipelineError('INVALID_OPTION', `Resource "${name}": ${problem} ${suggest(unknown, names)}`);
  }
}

/** `declared` is the resource's whole tree, and `root` the part of it that runs. */
function createUnit(source: Source, declared: ResourceTree, root: ResourceTree, selected?: readonly string[]): Unit {
  const [resource, ...transformers] = listSpecs(root, selected) as [ResourceSpec, ...ResourceSpec[]];
  const running = flatten(root).map(({ name }) => name);
  // A scope cancels the user's code. A worker calls `read` many times for one unit, so `transform` finds the scope of
  // its own `read` by the signal that both are given.
  const readingScopes = new WeakMap<AbortSignal, Scope>();
  const unit: Unit = {
    source: source.name,
    namedBy: source.namedBy,
    resource,
    transformers,
    changeLog: root.changeLog,
    failure: root.failure,
    idleTransformers: flatten(declared)
      .map(({ name }) => name)
      .filter((name) => !running.includes(name)),
    async *read(context, read) {
      const scope = new Scope(context.signal);
      readingScopes.set(context.signal, scope);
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
      scope.signal.addEventListener('abort', () => readingScopes.get(signal)?.close(scope.signal.reason));
      await new TransformerGraph(sink, scope).feed(pages, root.children);
      scope.detach();
      scope.signal.throwIfAborted();
    },
  };
}

/** Lists each name that `resources` may hold: a resource's own, and the same after its source's, as in `shop.orders`. */
export function listResourceNames(sources: readonly Source[]): string[] {
  const names = sources.flatMap((source) =>
    source[SOURCE].flatMap(flatten).flatMap(({ name }) => [name, `${source.name}.${name}`]),
  );
  return [...new Set(names)];
}

/** Gives the names that `selected` picks in one source, without the source's name before them. */
export function selectWithin(source: string, selected: readonly string[] | undefined): string[] | undefined {
  const prefix = `${source}.`;
  // The whole name stays too, since a resource's own name may have a dot.
  return selected?.flatMap((name) => (name.startsWith(prefix) ? [name, name.slice(prefix.length)] : [name]));
}

function checkIdentitiesDiffer(source: Source, seen: Set<string>): void {
  for (const { name } of source[SOURCE].flatMap(flatten)) {
    const identity = JSON.stringify([source.name, name]);
    if (seen.has(identity)) {
      throw new PipelineError(
        'INVALID_SOURCE',
        `Two sources named "${source.name}" both have a resource "${name}". They would share one cursor. ` +
          'Give each source its own name, such as @source({ name: (self) => self.tenant }).',
      );
    }
    seen.add(identity);
  }
}

/** Makes the units of one run. `selected` is its `resources` option. */
export function compile(sources: readonly Source[], selected?: readonly string[]): Unit[] {
  const identities = new Set<string>();
  for (const source of sources) {
    checkAfter(source);
    checkIdentitiesDiffer(source, identities);
  }
  const names = listResourceNames(sources);
  const unknown = selected?.find((name) => !names.includes(name));
  if (unknown !== undefined)
    throw new PipelineError(
      'INVALID_OPTION',
      `"resources" names "${unknown}", but there is no such resource. ${suggest(unknown, names)}`,
    );
  return sources.flatMap((source) => {
    const picked = selectWithin(source.name, selected);
    return source[SOURCE].flatMap((declared) =>
      prune(declared, picked).map((root) => createUnit(source, declared, root, picked)),
    );
  });
}
