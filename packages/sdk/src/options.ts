import { RESOURCE_RULES, rules, wholeNumber, type PathOf, type ResourceOptions, type OptionRule } from '@millrace/core';
import type { ResourceData } from '@millrace/streams';

/** What a transformer may return: what a resource may, or nothing. */
export type TransformerData =
  ResourceData | null | undefined | void | PromiseLike<ResourceData | null | undefined | void>;

export interface NamedResourceOptions<Row = unknown> extends ResourceOptions<Row> {
  /** Its identity in state and in `resources`, and its table's name unless `table` gives one. Default: the method's. */
  name?: string;
}

export interface TransformerOptions<
  Row = unknown,
  From = string,
  Batch extends boolean = boolean,
> extends NamedResourceOptions<Row> {
  /** The resource or transformer whose rows this one is called with. */
  from: From;
  /** Calls that may run at once. The output keeps the parent's order. Default 1. */
  concurrency?: number;
  /** `true` calls it with each page of its parent instead of each row. */
  batch?: Batch;
  /** Under `batch: true`: the key of its rows that holds their parent's key, so that they can follow that row. */
  parentKey?: PathOf<Row> | readonly PathOf<Row>[];
}

/** A source's name, and defaults for the options of its resources and transformers. */
export interface SourceOptions<Instance = never> extends ResourceOptions {
  /**
   * Its identity in state. A function of the instance lets one class serve several tenants. Default: the class's name.
   */
  name?: string | ((instance: Instance) => string);
}

type OptionRules = Readonly<Record<string, OptionRule>>;

export const NAMED_RESOURCE_RULES: OptionRules = { name: rules.text, ...RESOURCE_RULES };
export const TRANSFORMER_RULES: OptionRules = {
  ...NAMED_RESOURCE_RULES,
  from: rules.text,
  concurrency: wholeNumber(1),
  batch: rules.flag,
  parentKey: RESOURCE_RULES.primaryKey,
};
