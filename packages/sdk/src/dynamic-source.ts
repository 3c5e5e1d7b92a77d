import {
  isDynamicSource,
  type ChangeLogResource,
  type DynamicSource,
  type FoundResource,
  type Unit,
} from '@millrace/core';
import type { ResourceData } from '@millrace/streams';
import { compile, listResourceNames, selectWithin } from './compile.js';
import { defineResource, defineSource, RESOURCE, type Resource, type Source } from './define.js';

/**
 * A source that cannot find its resources fails as one resource of its own name. So the run has a report and a trace,
 * and its other sources load.
 */
function failedUnit({ name }: DynamicSource, error: unknown): Unit {
  return {
    source: name,
    resource: { name, options: {} },
    transformers: [],
    failure: error,
    async *read() {
      throw error;
    },
  };
}

function defineFound(found: FoundResource | ChangeLogResource): Resource {
  const { name, options } = found;
  if (!('open' in found)) {
    const plain = defineResource({ ...options, name }, found.read as () => ResourceData);
    return { ...plain, [RESOURCE]: { ...plain[RESOURCE], failure: found.failure } };
  }
  // Each change names its table. So, as with a `table` function, its tables are those that it has written.
  const resource = defineResource({ ...options, name, table: () => name }, (): unknown[] => []);
  return { ...resource, [RESOURCE]: { ...resource[RESOURCE], changeLog: found } };
}

async function resolve(
  source: DynamicSource,
  selected: readonly string[] | undefined,
  signal: AbortSignal,
): Promise<Source> {
  const found = await source.findResources({ selected: selectWithin(source.name, selected), signal });
  return defineSource({ name: source.name }, found.map(defineFound));
}

/** Makes the units of one run, once the sources that find their resources have done so. */
export async function findAndCompile(
  given: readonly (Source | DynamicSource)[],
  selected?: readonly string[],
  signal: AbortSignal = new AbortController().signal,
): Promise<Unit[]> {
  const sources: Source[] = [];
  const failed: Unit[] = [];
  for (const source of given) {
    if (!isDynamicSource(source)) {
      sources.push(source);
      continue;
    }
    try {
      sources.push(await resolve(source, selected, signal));
    } catch (error) {
      failed.push(failedUnit(source, error));
    }
  }
  if (failed.length === 0) return compile(sources, selected);
  // A name that is not known may belong to the source that failed.
  const known = listResourceNames(sources);
  const selectedAndKnown = selected?.filter((name) => known.includes(name));
  return [...failed, ...compile(sources, selectedAndKnown)];
}
