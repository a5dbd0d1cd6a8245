"""Operations that are more than one plan: doctor, status, verify, quarantine and move."""
