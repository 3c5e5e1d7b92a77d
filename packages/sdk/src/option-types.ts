// How the compiler checks a resource's options against its rows.
import type { ResourceOptions } from '@millrace/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { NamedResourceOptions, TransformerOptions } from './options.js';

export type Callable = (...parameters: never[]) => unknown;

/** The options whose texts the compiler checks. From them it infers `Text`, which is `string` if one is no literal. */
interface CheckedTexts<Text> {
  resources?: readonly Text[];
  writeDisposition?: Text;
  primaryKey?: Text | readonly Text[];
  mergeKey?: Text | readonly Text[];
  clusterBy?: Text | readonly Text[];
  onBadRow?: Text;
  onBadFile?: Text;
  onSchemaChange?: Text;
  deletes?: Text;
  incremental?: { cursor?: Text; direction?: Text; onNull?: Text; rowOrder?: Text };
  schemaContract?: { tables?: Text; columns?: Text; dataType?: Text };
  columns?: Record<string, { type?: Text; unit?: Text; dedupSort?: Text }>;
}

type WithAnyText<Options> = Options extends string
  ? string
  : Options extends Callable | Date | AbortSignal | StandardSchemaV1
    ? Options
    : { [Key in keyof Options]: WithAnyText<Options[Key]> };

/**
 * Options that may come from a `const`, where `'merge'` has become `string`. Those are checked when the resource is
 * declared, and literals by the compiler. The first branch is never taken: it is only there to infer `Text` from.
 */
export type Shareable<Options, Text> = [Text] extends [symbol]
  ? CheckedTexts<Text>
  : NoInfer<string extends Text ? WithAnyText<Options> : Options>;

/** The option from which the compiler infers `Output`, the type of the rows that a validator gives. */
export interface WithValidator<Output> {
  validate?: { readonly '~standard': { readonly types?: { readonly output: Output } | undefined } };
}

/** The rows that load and that transformers get. */
export type LoadedRow<Row, Output> = [Output] extends [never] ? Row : Output;

/** The cursor reads a row before it is validated, and a mask applies both before and after. */
type WithRowsBeforeValidation<Options, Row, Output> = Omit<Options, 'incremental' | 'mask'> &
  Pick<ResourceOptions<Row>, 'incremental'> &
  Pick<ResourceOptions<Row | Output>, 'mask'>;

export type OptionsFor<Row, Output> = WithRowsBeforeValidation<
  NamedResourceOptions<LoadedRow<Row, Output>>,
  Row,
  Output
>;

export type TransformerOptionsFor<Row, Output> = WithRowsBeforeValidation<
  Omit<TransformerOptions<LoadedRow<Row, Output>>, 'from' | 'batch'>,
  Row,
  Output
>;

/**
 * The type of a decorated transformer's parameter, when its parent has `validate`. The compiler cannot see the parent's
 * options, so this tells it not to compare the parameter with what the parent's method returns.
 */
export type Validated<Schema extends StandardSchemaV1> = StandardSchemaV1.InferOutput<Schema> & {
  readonly '~validated'?: true;
};
