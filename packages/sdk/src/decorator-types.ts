import type { ResourceContext, ResourceOptions } from '@millrace/core';
import type { PageOf, ResourceData, RowOf } from '@millrace/streams';
import type { Callable } from './option-types.js';
import type { TransformerData } from './options.js';

/** The part of a standard decorator's context that tells the class. */
interface MethodContext<This> {
  readonly kind: 'method';
  readonly name: string;
  readonly static: false;
  readonly private: false;
  addInitializer(initializer: (this: This) => void): void;
}

/**
 * Both kinds of method decorator in one signature, from which the compiler infers the class and the method. A
 * standard decorator gets the method and a context; a legacy one gets the prototype, a name and a descriptor.
 */
export type MethodDecorator<First, This, Method, Check> = (
  first: First & NoInfer<Check>,
  second: string | MethodContext<This>,
  descriptor?: TypedPropertyDescriptor<Method>,
) => void;

export type MethodOf<First, Method> = First extends Callable ? First : Method;
export type ClassOf<First, This> = First extends Callable ? This : First;

type ResultOf<Method> = Method extends (...parameters: never[]) => infer Result ? Result : unknown;
export type RowOfMethod<Method> = RowOf<ResultOf<Method>>;

export type MethodName<Class> = { [Key in keyof Class]: Class[Key] extends Callable ? Key : never }[keyof Class] &
  string;

/** The rows of each method of a class that could be a resource or a transformer. */
type RowOfClass<Class> = {
  [Key in MethodName<Class>]: RowOf<Extract<Awaited<ResultOf<Class[Key]>>, ResourceData>>;
}[MethodName<Class>];

/** A key that a source gives its resources must be in the rows of one of them. */
export type SourceKeys<Class> = Pick<ResourceOptions<RowOfClass<Class>>, 'primaryKey' | 'mergeKey'>;

/** Nothing fits this, so the compiler's error shows the sentence. */
interface Problem<Sentence extends string> {
  readonly problem: Sentence;
}

type AnyContext = ResourceContext<never, never>;
type DataForms = 'an array, an iterable, an Observable';

/** This is `unknown` for a method that can be a resource, and otherwise a `Problem`. */
export type ResourceCheck<Method> = Method extends (context: AnyContext) => ResourceData
  ? unknown
  : Problem<`A resource takes a ResourceContext or nothing, and returns ${DataForms} or a Flow`>;

/** Rows of no stated shape fit whatever the transformer says that they are. */
type InputIfTyped<Row, Input> = unknown extends Row ? never : string extends keyof Row ? never : Input;
type InputFrom<Parent, Batch> = Batch extends true
  ? InputIfTyped<RowOfMethod<Parent>, PageOf<ResultOf<Parent>>>
  : InputIfTyped<RowOfMethod<Parent>, RowOfMethod<Parent>>;

/** A misspelt `from` is inferred as every method's name. That is an error already, and needs no second one. */
type ParentOf<Class, From> = [MethodName<Class>] extends [From] ? unknown : Class[From & keyof Class];

type TakenRow<Method> = Method extends (parent: infer Input, context: AnyContext) => unknown
  ? Input extends readonly (infer Row)[]
    ? Row
    : Input
  : never;

/** A parameter that is typed with `Validated` is not what the parent's method returns. */
type InputFor<Method, Parent, Batch> = '~validated' extends keyof TakenRow<Method> ? never : InputFrom<Parent, Batch>;

/** This is `unknown` for a method that can be a transformer of `From`, and otherwise a `Problem`. */
export type TransformerCheck<Method, Class, From, Batch> = Method extends (
  parent: never,
  context: AnyContext,
) => TransformerData
  ? Method extends (parent: InputFor<Method, ParentOf<Class, From>, Batch>, context: AnyContext) => unknown
    ? unknown
    : Problem<
        Batch extends true
          ? 'The first parameter must take a page of the parent'
          : 'The first parameter must take a row of the parent'
      >
  : Problem<`A transformer takes a row and a ResourceContext, and returns ${DataForms}, a Flow or nothing`>;

/** The options from which the compiler learns whether there is a cursor, and an `initialValue` for it. */
export interface WithStart<Cursor, Initial> {
  incremental?: { cursor?: Cursor; initialValue?: Initial };
}

type StartValueOf<Method, Index extends number> = Method extends (...parameters: infer All) => unknown
  ? All[Index] extends { incremental: { startValue: infer Value } }
    ? Value
    : unknown
  : unknown;

/**
 * This is a `Problem` if the context, which is the method's parameter at `Index`, promises a `startValue` that the first
 * run will not have.
 */
export type StartCheck<Method, Index extends number, Cursor, Initial> = [Cursor] extends [never]
  ? unknown
  : [Initial] extends [never]
    ? undefined extends StartValueOf<Method, Index>
      ? unknown
      : Problem<'Give the cursor an initialValue, or write ResourceContext<string | undefined>'>
    : unknown;
