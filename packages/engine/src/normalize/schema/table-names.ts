import { fitName, normalizeName, type Abilities, type ResourceSpec, type Settings } from '@millrace/core';

export interface NamingContext {
  readonly settings: Settings;
  readonly abilities: Abilities;
}

export const rootTableName = (name: string, { settings, abilities }: NamingContext): string =>
  fitName(normalizeName(name, settings.naming), abilities.maxNameBytes);

/** The name of a resource's root table, unless a function picks one for each row. */
export function fixedTableName(
  { name, options: { table = name } }: ResourceSpec,
  naming: NamingContext,
): string | undefined {
  return typeof table === 'string' ? rootTableName(table, naming) : undefined;
}
