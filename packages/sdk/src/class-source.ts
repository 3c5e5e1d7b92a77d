import { keyList, errorMessage, PipelineError, withDefaults } from '@millrace/core';
import { defineResource, defineSource, type Resource, type Source } from './define.js';
import { listMembers, listSourceOptions, type DecoratedMethod } from './metadata.js';
import type { SourceOptions } from './options.js';

type Methods = Record<string, unknown>;

/** Tells whether any of our decorators is on the value's class. */
export function isDecorated(value: unknown): value is object {
  return (
    typeof value === 'object' &&
    value !== null &&
    (listSourceOptions(value).length > 0 || listMembers(value).length > 0)
  );
}

const resourceName = ({ method, options }: DecoratedMethod): string => options.name ?? method;

function sourceName(instance: object, name: SourceOptions['name']): string {
  const className = instance.constructor.name;
  if (typeof name !== 'function') return name ?? className;
  let given: unknown;
  try {
    given = name(instance as never);
  } catch (error) {
    throw new PipelineError(
      'INVALID_SOURCE',
      `@source on ${className}: the "name" function failed: ${errorMessage(error)}`,
      { cause: error },
    );
  }
  if (typeof given === 'string' && given !== '') return given;
  throw new PipelineError(
    'INVALID_SOURCE',
    `@source on ${className}: the "name" function must return a string that is not empty.`,
  );
}

/** Gives the name of a transformer's parent. `from` names a method, whose resource may have another name. */
function resolveParent(
  instance: object,
  { method, options: { from } }: DecoratedMethod,
  members: readonly DecoratedMethod[],
): string | undefined {
  if (from === undefined) return undefined;
  const parent =
    members.find((member) => member.method === from) ?? members.find((member) => resourceName(member) === from);
  if (parent) return resourceName(parent);
  // A name that matches nothing is passed on, for `defineSource` to refuse.
  if (typeof (instance as Methods)[from] !== 'function') return from;
  throw new PipelineError(
    'INVALID_SOURCE',
    `${instance.constructor.name}.${method}() reads from ${from}(), which is not decorated. ` +
      `Put @resource() or @transformer() on ${from}().`,
  );
}

/** Gives the resources that `after` names. Like `from`, it may name a method whose resource has another name. */
function resolveAfter({ options }: DecoratedMethod, members: readonly DecoratedMethod[]): string[] | undefined {
  if (options.after === undefined) return undefined;
  return keyList(options.after).map((name) => {
    const member = members.find(({ method }) => method === name);
    return member ? resourceName(member) : name;
  });
}

function namedBy(name: SourceOptions['name']): Source['namedBy'] {
  if (name === undefined) return 'class';
  return typeof name === 'function' ? 'instance' : undefined;
}

/** Makes the source that an instance of a decorated class stands for. */
export function instanceToSource(instance: object): Source {
  const className = instance.constructor.name;
  const inheritedOptions = listSourceOptions(instance);
  const members = listMembers(instance);
  if (inheritedOptions.length === 0)
    throw new PipelineError(
      'INVALID_SOURCE',
      `${className} has resources but is not a source. Put @source({ name }) on the class.`,
    );
  if (members.length === 0)
    throw new PipelineError(
      'INVALID_SOURCE',
      `${className} has no resources. Put @resource() on each method that gives rows.`,
    );

  const { name, ...defaults } = inheritedOptions.reduce(withDefaults);
  const define = defineResource as (options: object, call: (...parameters: unknown[]) => unknown) => Resource;
  const resources = members.map((member) => {
    // The method is looked up on the instance, so that an override runs even when it is not decorated.
    const method = (instance as Methods)[member.method] as (...parameters: unknown[]) => unknown;
    return define(
      {
        ...member.options,
        name: resourceName(member),
        from: resolveParent(instance, member, members),
        after: resolveAfter(member, members),
      },
      method.bind(instance),
    );
  });
  return { ...defineSource({ ...defaults, name: sourceName(instance, name) }, resources), namedBy: namedBy(name) };
}
