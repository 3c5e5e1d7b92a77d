// Finds the keys that a validator's output has, so that one which is null in every row still gets a column.
import { isRecord, type SourceField, type SourceType } from '@millrace/core';
import type { StandardJSONSchemaV1, StandardSchemaV1 } from '@standard-schema/spec';

type JsonSchema = Readonly<Record<string, unknown>>;

const SCALAR_TYPES: readonly unknown[] = ['string', 'number', 'integer', 'boolean'];

/** Lists the forms that a value may have, other than null. */
function listForms(schema: unknown): JsonSchema[] {
  if (!isRecord(schema)) return [{}];
  const choices = schema.anyOf ?? schema.oneOf;
  if (Array.isArray(choices)) return choices.flatMap(listForms);
  const types = [schema.type].flat().filter((type) => type !== 'null');
  return types.map((type) => ({ ...schema, type }));
}

function describeValue(schema: unknown): SourceType | undefined {
  const forms = listForms(schema);
  // The first value still sets the column's type, since JSON Schema cannot tell a time from text, or 1 from 1.5.
  if (forms.every(({ type }) => SCALAR_TYPES.includes(type))) return { type: 'empty' };
  const [form] = forms;
  // An object that may have other keys may be keyed by data, which only its values show.
  if (forms.length > 1 || form?.additionalProperties !== false) return undefined;
  return { type: 'struct', fields: describeProperties(form) };
}

function describeProperties({ properties }: JsonSchema): SourceField[] {
  return Object.entries(isRecord(properties) ? properties : {}).flatMap(([key, schema]) => {
    const type = describeValue(schema);
    return type ? [{ key, type }] : [];
  });
}

function describeOutput(validator: StandardSchemaV1): SourceField[] {
  const { jsonSchema } = validator['~standard'] as Partial<StandardJSONSchemaV1.Props>;
  // Without this option, Zod refuses a whole schema for one Date or transform in it.
  const libraryOptions = validator['~standard'].vendor === 'zod' ? { unrepresentable: 'any' } : undefined;
  try {
    return describeProperties(jsonSchema?.output({ target: 'draft-2020-12', libraryOptions }) ?? {});
  } catch {
    // The standard has a validator throw if it cannot describe its output.
    return [];
  }
}

const describedFields = new WeakMap<StandardSchemaV1, readonly SourceField[]>();

/** Adds the validator's keys to those that the source states. The source's types win. */
export function addValidatorFields(
  validator: StandardSchemaV1,
  stated: readonly SourceField[] | undefined,
): readonly SourceField[] | undefined {
  const described = describedFields.get(validator) ?? describeOutput(validator);
  describedFields.set(validator, described);
  const added = stated ? described.filter(({ key }) => !stated.some((field) => field.key === key)) : described;
  if (added.length === 0) return stated;
  return stated ? [...stated, ...added] : added;
}
