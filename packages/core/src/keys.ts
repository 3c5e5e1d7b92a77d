type Scalar = string | number | bigint | boolean | Date | Uint8Array;
type MaxPathDepth = [1, 2, 3, 4];

/** Whether a type says nothing about its keys, as `unknown`, `object` and `Record<string, number>` do. */
type IsOpen<Value> = unknown extends Value
  ? true
  : string extends keyof Value
    ? true
    : [keyof Value] extends [never]
      ? true
      : false;

/** The paths inside a value. Below four steps any text is taken, which also ends recursive types. */
type Paths<Value, ThroughLists, Left> = unknown extends Value
  ? string
  : Value extends Scalar | null | undefined
    ? never
    : Left extends [unknown, ...infer Rest]
      ? Value extends readonly (infer Item)[]
        ? ThroughLists extends true
          ? Item extends readonly unknown[]
            ? string
            : Paths<Item, true, Left>
          : never
        : IsOpen<Value> extends true
          ? string
          : {
              [Key in keyof Value & (string | number)]: `${Key}` | `${Key}.${Paths<Value[Key], ThroughLists, Rest>}`;
            }[keyof Value & (string | number)]
      : string;

// A row that is a scalar goes in the column `value`.
type RowPaths<Row, ThroughLists> = [Row] extends [never]
  ? string
  : Row extends Scalar
    ? 'value'
    : Row extends readonly unknown[]
      ? string
      : Paths<Row, ThroughLists, MaxPathDepth>;

/** A dotted path through a row's objects; any string when the row's type is unknown. */
export type PathOf<Row> = unknown extends Row ? string : RowPaths<Row, false> & string;

/** Like `PathOf`, but also through lists. */
export type KeyOf<Row> = unknown extends Row ? string : RowPaths<Row, true> & string;
