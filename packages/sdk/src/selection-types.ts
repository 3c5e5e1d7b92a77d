// How the compiler checks the names in a run's `resources`.
import type { DynamicSource } from '@millrace/core';
import type { MethodName } from './decorator-types.js';
import type { Resource, Source } from './define.js';

/** Only a class tells the compiler its resources, which are its methods. */
type NameIn<Input> = Input extends readonly (infer Item)[]
  ? NameIn<Item>
  : Input extends Source | Resource | DynamicSource
    ? string
    : [MethodName<Input>] extends [never]
      ? string
      : MethodName<Input>;

/** The compiler cannot see a resource's `name` option, so such a name is written after its source's. */
export type Selecting<Options, Input> = Omit<Options, 'resources'> & {
  /** The resources and transformers to take, each as `'orders'` or, for that of one source, as `'shop.orders'`. */
  resources?: readonly (NameIn<Input> | `${string}.${string}`)[];
};
