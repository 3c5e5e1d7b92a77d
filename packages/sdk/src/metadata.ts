import 'reflect-metadata';
import type { SourceOptions, TransformerOptions } from './options.js';

const MEMBERS = Symbol.for('millrace.members');
const SOURCE_OPTIONS = Symbol.for('millrace.sourceOptions');

/** What `@resource` or `@transformer` said of a method. */
export interface Member {
  readonly method: string;
  readonly options: Partial<TransformerOptions>;
  /** Grows with each decorated method, so a subclass's come after its parent's. */
  readonly order: number;
}

let decorated = 0;

export const memberOf = (method: string, options: Member['options']): Member => ({
  method,
  options,
  order: decorated++,
});

/** `holder` is the prototype under legacy decorators. Standard ones never see that, so there it is each instance. */
export function recordMember(holder: object, member: Member): void {
  Reflect.defineMetadata(MEMBERS, [...ownMembers(holder), member], holder);
}

export function recordSource(sourceClass: { readonly prototype: object }, options: SourceOptions): void {
  Reflect.defineMetadata(SOURCE_OPTIONS, options, sourceClass.prototype);
}

const ownMembers = (holder: object): readonly Member[] =>
  (Reflect.getOwnMetadata(MEMBERS, holder) as Member[] | undefined) ?? [];

/** An object and its prototypes, the most distant first. */
function lineage(object: object | null): object[] {
  return object === null ? [] : [...lineage(Reflect.getPrototypeOf(object)), object];
}

/** The decorated methods in the order of their declaration. One that a subclass decorates again keeps its place and takes the new options. */
export function membersOf(instance: object): Member[] {
  const members = lineage(instance).flatMap(ownMembers);
  return [...new Map(members.sort((a, b) => a.order - b.order).map((member) => [member.method, member])).values()];
}

/** The options of each `@source` on the instance's classes, the base class's first. */
export function sourceOptionsOf(instance: object): SourceOptions[] {
  return lineage(instance).flatMap(
    (holder) => (Reflect.getOwnMetadata(SOURCE_OPTIONS, holder) as SourceOptions | undefined) ?? [],
  );
}
