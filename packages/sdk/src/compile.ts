import { PipelineError, suggest, type ResourceSpec, type Unit } from '@millrace/core';
import { readData, Scope } from '@millrace/streams';
import { SOURCE, type ResourceTree, type Source } from './define.js';
import { TransformerGraph } from './graph.js';

const flatten = (tree: ResourceTree): ResourceTree[] => [tree, ...tree.children.flatMap(flatten)];

/** What must run for the chosen resources to load. */
function prune(tree: ResourceTree, chosen: readonly string[] | undefined): ResourceTree[] {
  const children = tree.children.flatMap((child) => prune(child, chosen));
  const selected = chosen ? chosen.includes(tree.name) : tree.options.selected !== false;
  if (!selected && children.length === 0) return [];
  return [{ ...tree, children, options: chosen ? { ...tree.options, selected } : tree.options }];
}

/** A cursor moves for the whole tree below it, so a table that a selection leaves out will miss those rows. */
function selectionWarnings(declared: ResourceTree, running: ResourceTree): string[] {
  const runs = new Map(flatten(running).map((tree) => [tree.name, tree]));
  const isLeftOut = ({ name, options }: ResourceTree): boolean =>
    options.selected !== false && (runs.get(name)?.options ?? { selected: false }).selected === false;
  return flatten(declared).flatMap((tree) => {
    const missed = flatten(tree).filter(isLeftOut);
    if (!tree.options.incremental || !runs.has(tree.name) || missed.length === 0) return [];
    const names = missed.map(({ name }) => `"${name}"`).join(', ');
    return [
      `The cursor of "${tree.name}" moves on in this run, but "resources" leaves out ${names}, which will miss these rows. Use refresh: true to load them.`,
    ];
  });
}

function transformersOf(parent: ResourceTree): ResourceSpec[] {
  return parent.children.flatMap((child) => [
    { name: child.name, options: child.options, from: parent.name },
    ...transformersOf(child),
  ]);
}

function unitOf(source: string, root: ResourceTree, warnings: readonly string[]): Unit {
  // By the signal of the reading, since a worker reads one unit many times.
  const readings = new WeakMap<AbortSignal, Scope>();
  const unit: Unit = {
    source,
    resource: { name: root.name, options: root.options },
    transformers: transformersOf(root),
    async *read(context, read) {
      for (const warning of warnings) read.warn(warning);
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
    source[SOURCE].flatMap((declared) =>
      prune(declared, chosen).map((root) => unitOf(source.name, root, selectionWarnings(declared, root))),
    ),
  );
}
