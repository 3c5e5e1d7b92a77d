import {
  checkOptions,
  either,
  keyList,
  PipelineError,
  rules,
  suggest,
  withDefaults,
  type ChangeLogResource,
  type ResourceContext,
  type ResourceOptions,
  type OptionRule,
  type Unit,
} from '@millrace/core';
import type { PageOf, ResourceData, RowOf } from '@millrace/streams';
import type { OptionsFor, Shareable, TransformerOptionsFor, WithValidator } from './option-types.js';
import { NAMED_RESOURCE_RULES, TRANSFORMER_RULES, type TransformerData, type TransformerOptions } from './options.js';

export const RESOURCE: unique symbol = Symbol.for('millrace.resource');
export const SOURCE: unique symbol = Symbol.for('millrace.source');

/** A resource or transformer from `defineResource`. `Page` is what a transformer with `batch: true` gets from it. */
export interface Resource<Row = unknown, Page = unknown> {
  readonly name: string;
  readonly [RESOURCE]: ResourceDefinition;
  /** Never set: it carries the types. */
  readonly '~yields'?: { readonly row: Row; readonly page: Page };
}

/** Resources that share a name in state, from `defineSource`. */
export interface Source {
  readonly name: string;
  readonly [SOURCE]: readonly ResourceTree[];
  /** @internal */
  readonly namedBy?: Unit['namedBy'];
}

interface ResourceDefinition {
  readonly options: ResourceOptions;
  readonly from: string | Resource | undefined;
  readonly concurrency: number;
  readonly batch: boolean;
  readonly parentKey: readonly string[];
  readonly call: (...parameters: unknown[]) => unknown;
  readonly changeLog?: ChangeLogResource;
  /** See `Unit.failure`. */
  readonly failure?: unknown;
}

/** A resource or transformer, with its source's defaults applied and the transformers that it feeds. */
export interface ResourceTree extends Omit<ResourceDefinition, 'from'> {
  readonly name: string;
  readonly children: readonly ResourceTree[];
}

export const isResource = (value: unknown): value is Resource =>
  typeof value === 'object' && value !== null && RESOURCE in value;
export const isSource = (value: unknown): value is Source =>
  typeof value === 'object' && value !== null && SOURCE in value;

const parentRule: OptionRule = either(rules.text, {
  expected: 'a resource from defineResource()',
  accepts: isResource,
});

type HasName = { name: string };
type DefinedResource<Data, Output> = [Output] extends [never]
  ? Resource<RowOf<Data>, PageOf<Data>>
  : Resource<Output, Output[]>;
type InputOf<From, Batch> =
  From extends Resource<infer Row, infer Page>
    ? Batch extends true
      ? Page
      : Row
    : Batch extends true
      ? unknown[]
      : unknown;

/** Declares a transformer. With the parent itself as `from`, in place of its name, the first parameter is typed. */
export function defineResource<
  From extends Resource | string,
  Data extends TransformerData,
  Batch extends boolean = false,
  Input = InputOf<From, Batch>,
  Cursor = unknown,
  State extends object = Record<string, unknown>,
  Output = never,
  Text extends string = '',
>(
  options: Shareable<TransformerOptionsFor<RowOf<Data>, Output>, Text> &
    WithValidator<Output> &
    HasName & { from: From; batch?: Batch },
  transform: (
    parent: From extends string ? Input : InputOf<From, Batch>,
    context: ResourceContext<Cursor, State>,
  ) => Data,
): NoInfer<DefinedResource<Data, Output>>;
/** Declares a resource without a class. Nothing runs before `run`. */
export function defineResource<
  Data extends ResourceData,
  Cursor = unknown,
  State extends object = Record<string, unknown>,
  Output = never,
  Text extends string = '',
>(
  options: Shareable<OptionsFor<RowOf<Data>, Output>, Text> & WithValidator<Output> & HasName & { from?: never },
  read: (context: ResourceContext<Cursor, State>) => Data,
): NoInfer<DefinedResource<Data, Output>>;
export function defineResource(given: unknown, call: (...parameters: never[]) => unknown): Resource {
  const options = given as Partial<TransformerOptions<unknown, string | Resource>> & HasName;
  const owner = typeof options?.name === 'string' ? `Resource "${options.name}"` : 'defineResource()';
  checkOptions(owner, options, { ...TRANSFORMER_RULES, from: parentRule }, ['name']);
  const { name, from, concurrency, batch, parentKey, ...rest } = options;
  if (parentKey !== undefined && batch !== true)
    throw new PipelineError('INVALID_OPTION', `${owner}: "parentKey" is for transformers with batch: true.`);
  if (from === undefined && (concurrency ?? batch) !== undefined) {
    throw new PipelineError(
      'INVALID_OPTION',
      `${owner}: "concurrency" and "batch" are for transformers. Add "from", or leave them out.`,
    );
  }
  if (typeof call !== 'function')
    throw new PipelineError(
      'INVALID_SOURCE',
      `${owner}: the second argument must be a function that returns the rows.`,
    );
  return {
    name,
    [RESOURCE]: {
      options: rest,
      from,
      concurrency: concurrency ?? 1,
      batch: batch ?? false,
      parentKey: keyList(parentKey),
      call: call as ResourceDefinition['call'],
    },
  };
}

/** Indexes resources by name. A parent that is given as `from` but not listed joins them, and loads no table. */
function indexResources(owner: string, listed: readonly Resource[]): Map<string, Resource> {
  const byName = new Map<string, Resource>();
  const add = (resource: Resource): void => {
    if (byName.has(resource.name))
      throw new PipelineError(
        'INVALID_SOURCE',
        `${owner} has two resources named "${resource.name}". Give one of them another "name".`,
      );
    byName.set(resource.name, resource);
  };
  listed.forEach(add);
  for (const resource of byName.values()) {
    const { from } = resource[RESOURCE];
    if (isResource(from) && byName.get(from.name) !== from) add(from);
  }
  return byName;
}

function parentName({ [RESOURCE]: { from } }: Resource): string | undefined {
  return typeof from === 'object' ? from.name : from;
}

/** Refuses a transformer that does not lead back to a resource. */
function checkAncestors(owner: string, resource: Resource, byName: ReadonlyMap<string, Resource>): void {
  const path = [resource.name];
  let name = parentName(resource);
  while (name !== undefined) {
    const parent = byName.get(name);
    if (!parent) {
      const child = path.at(-1);
      const others = [...byName.keys()].filter((other) => other !== child);
      const problem = `transformer "${child}" reads from "${name}", which is not one of its resources.`;
      throw new PipelineError('INVALID_SOURCE', `${owner}: ${problem} ${suggest(name, others)}`);
    }
    if (path.includes(name)) {
      const cycle = [...path.slice(path.indexOf(name)), name].join(' reads from ');
      throw new PipelineError(
        'INVALID_SOURCE',
        `${owner} has a cycle: ${cycle}. Every transformer must lead back to a resource.`,
      );
    }
    path.push(name);
    name = parentName(parent);
  }
}

/** Declares a source without a class. Options besides `name` are defaults for its resources. */
export function defineSource<Text extends string = ''>(
  options: Shareable<ResourceOptions, Text> & HasName,
  resources: readonly Resource[],
): Source;
export function defineSource(options: ResourceOptions & HasName, resources: readonly Resource[]): Source {
  const owner = typeof options?.name === 'string' ? `Source "${options.name}"` : 'defineSource()';
  checkOptions(owner, options, NAMED_RESOURCE_RULES, ['name']);
  if (!Array.isArray(resources) || !resources.every(isResource)) {
    throw new PipelineError(
      'INVALID_SOURCE',
      `${owner}: the second argument must be a list of resources from defineResource().`,
    );
  }
  const { name, ...defaults } = options;
  const byName = indexResources(owner, resources);
  const all = [...byName.values()];
  for (const resource of all) checkAncestors(owner, resource, byName);

  const buildChildren = (parent: string | undefined): ResourceTree[] =>
    all.filter((resource) => parentName(resource) === parent).map(buildTree);
  function buildTree(resource: Resource): ResourceTree {
    const { options: own, from: _from, ...calling } = resource[RESOURCE];
    const isListed = resources.includes(resource);
    // A transformer's rows go with their parent row, so it has no `deletes` of its own.
    const { deletes: _deletes, ...forTransformers } = defaults;
    const applied = withDefaults(
      parentName(resource) === undefined ? defaults : forTransformers,
      isListed ? own : { ...own, selected: false },
    );
    return { name: resource.name, options: applied, ...calling, children: buildChildren(resource.name) };
  }
  return { name, [SOURCE]: buildChildren(undefined) };
}
