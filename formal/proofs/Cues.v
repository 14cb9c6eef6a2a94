(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* What is in the rings follows from how many parts were released, which is public. *)
From Pacer.proofs Require Export Streams.

Definition releases t s f := released (rx (at_end t s f)).

(* All that request k of flow f waits for has happened. *)
Definition ready P t f k :=
  (k <=? exchanges P f) && (not_before P f k <=? time t) &&
  forallb (fun '(i, m) => m <=? releases t Client i) (awaited P f k).

Section Cues.
  Context {c : schedule} {P : plan} {upto : sizes} {T : tenants}.
  Hypothesis Fit : messages_fit c P upto.
  Hypothesis Rule : keeps_the_rule c P upto T.
  Variables (t : tunnel) (h : history).
  Hypothesis Had : forall s f, has_had upto (peer s) f (releases t s f) (h s f).

  Lemma handed_was_released s f k when :
    handed upto h s f k when -> upto (peer s) f (k - 1) < upto (peer s) f k -> k <= releases t s f.
  Proof.
    intros (t0 & m & In & Le & _) Shows. apply Had in In.
    pose proof (upto_le Fit (peer s) f (releases t s f) (k - 1)). lia.
  Qed.

  Lemma wrote_when_ready f k :
    upto Client f k < written T Client f (time t) h -> ready P t f (k + 1) = true.
  Proof.
    intro H. apply Rule in H as (K & Time & Cue). unfold ready. rewrite !andb_true_iff.
    repeat split; try lia. apply forallb_forall. intros [i m] In. apply N.leb_le.
    eapply handed_was_released; [now apply Cue|]. eapply (replies_show _ _ _ Fit); eauto.
  Qed.

  (* Nobody writes message k + 1 before its cue is released. *)
  Lemma nothing_more s f k :
    releases t s f + (if serves s then 0 else 1) <= k -> written T s f (time t) h <= upto s f k.
  Proof.
    intro H. apply N.le_ngt. intro More. destruct s; cbn in H.
    - apply wrote_when_ready in More. unfold ready, awaited in More.
      destruct (N.ltb_spec 1 (k + 1)); cbn in More; lia.
    - apply Rule in More as (K & Cue). apply handed_was_released in Cue; [lia|].
      rewrite N.add_sub. now apply Fit.
  Qed.

  (* At a grid point, the client's time is up for all that it was ever handed. *)
  Lemma request_is_in_ring f k :
    (forall i t0 m, In (t0, m) (h Client i) -> t0 + grid c < time t + epoch c) ->
    ready P t f (k + 1) = true -> in_ring upto T Client f (time t) h k 0 ->
    in_ring upto T Client f (time t) h (k + 1) (time t).
  Proof.
    unfold ready. rewrite !andb_true_iff, forallb_forall. intros Grid [[K Time] All] W now h' ? _ E.
    apply Rule; [lia|apply W; auto; lia|]. split; [lia|]. intros i m Aw.
    assert (M : 0 < m).
    { destruct m; [|lia]. apply (replies_show _ _ _ Fit) in Aw; cbn in *; lia. }
    apply All, N.leb_le in Aw. destruct (Had Client i) as (Latest & Some & _).
    specialize (Grid i). specialize (E Client i).
    destruct (h Client i) as [|[t0 m0] l]; [destruct Some; [lia|reflexivity]|].
    exists t0, m0. cbn in *. split; [apply E; now left|].
    split; [rewrite Latest; now apply (upto_le Fit)|].
    specialize (Grid t0 m0 (or_introl eq_refl)). lia.
  Qed.

  Lemma reply_is_in_ring f k anchor :
    k < exchanges P f -> In (anchor, upto Client f (k + 1)) (h Server f) ->
    in_ring upto T Server f (time t) h k 0 ->
    in_ring upto T Server f (time t) h (k + 1) (anchor + delay (reply_class c P f (k + 1))).
  Proof.
    intros K In W now h' ? ? E. apply Rule; [lia|apply W; auto; lia|].
    exists anchor, (upto Client f (k + 1)). split; [now apply E|]. cbn. lia.
  Qed.
End Cues.
