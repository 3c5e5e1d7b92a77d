import 'reflect-metadata';
import type { SourceOptions, TransformerOptions } from './options.js';

const MEMBERS = Symbol.for('millrace.members');
const SOURCE_OPTIONS = Symbol.for('millrace.sourceOptions');

/** What `@resource` or `@transformer` said of a method. */
export interface DecoratedMethod {
  readonly method: string;
  readonly options: Partial<TransformerOptions>;
  /** Grows with each decorated method, so a subclass's come after its parent's. */
  readonly order: number;
}

let decoratedCount = 0;

export const createMember = (method: string, options: DecoratedMethod['options']): DecoratedMethod => ({
  method,
  options,
  order: decoratedCount++,
});

/** `holder` is the prototype under legacy decorators. Standard ones never see that, so there it is each instance. */
export function recordMember(holder: object, member: DecoratedMethod): void {
  Reflect.defineMetadata(MEMBERS, [...ownMembers(holder), member], holder);
}

export function recordSource(sourceClass: { readonly prototype: object }, options: SourceOptions): void {
  Reflect.defineMetadata(SOURCE_OPTIONS, options, sourceClass.prototype);
}

const ownMembers = (holder: object): readonly DecoratedMethod[] =>
  (Reflect.getOwnMetadata(MEMBERS, holder) as DecoratedMethod[] | undefined) ?? [];

/** Lists an object and its prototypes, the most distant first. */
function prototypeChain(object: object | null): object[] {
  return object === null ? [] : [...prototypeChain(Reflect.getPrototypeOf(object)), object];
}

/**
 * Lists the decorated methods in the order of their declaration. One that a subclass decorates again keeps its place
 * and takes the new options.
 */
export function listMembers(instance: object): DecoratedMethod[] {
  const members = prototypeChain(instance).flatMap(ownMembers);
  members.sort((a, b) => a.order - b.order);
  const byMethod = new Map(members.map((member) => [member.method, member]));
  return [...byMethod.values()];
}

/** Lists the options of each `@source` on the instance's classes, the base class's first. */
export function listSourceOptions(instance: object): SourceOptions[] {
  return prototypeChain(instance).flatMap(
    (holder) => (Reflect.getOwnMetadata(SOURCE_OPTIONS, holder) as SourceOptions | undefined) ?? [],
  );
}
