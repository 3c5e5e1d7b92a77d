import { toRowsPage, type ArrowPage, type CallRows, type RowsPage } from '@millrace/core';
import { keepRows } from '../page-rows.js';
import type { RunningResource } from '../scheduling/running-resource.js';
import { PageScreening } from './page-screening.js';
import { validatePage, type ValidateRows } from './validate.js';

/** Masks a page and starts its screening. From here on, only `validate` sees clear values. */
export async function openScreening(
  resource: RunningResource,
  page: RowsPage | ArrowPage,
  origins: readonly CallRows[],
): Promise<PageScreening> {
  const { masker, parentMasker, spec } = resource;
  const arrived = resource.locate(page);
  if (!masker || resource.givesMaskedRows) return new PageScreening(resource, arrived, origins);
  const parentHashes = parentMasker && new Set(origins.flatMap(({ call }) => parentMasker.listHashes(call.input)));
  // Under `validate`, these rows are only for the cursor and the quarantine. Its output is what loads.
  const isValidated = spec.options.validate !== undefined;
  const options = { parentHashes, isDirect: resource.isDirect, isPartial: isValidated, isLenient: isValidated };
  const masked = { page: await masker.maskPage(page, options), locate: arrived.locate };
  const validateClearRows: ValidateRows = async (validator, places, reject) => {
    const clear = keepRows(arrived, places);
    const valid = await validatePage(masker.guardValidator(validator), toRowsPage(clear.page), clear.locate, reject);
    return { ...valid, page: await masker.maskPage(valid.page, { parentHashes }) };
  };
  return new PageScreening(resource, masked, origins, validateClearRows);
}
