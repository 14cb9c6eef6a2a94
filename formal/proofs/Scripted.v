(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The hypotheses can be met for every plan, all sizes that fit, and all delays within deadlines. *)
From Pacer.proofs Require Export Streams.

Section Scripted.
  Variables (c : schedule) (P : plan) (upto : sizes).
  Variable lag : side -> N -> N -> N. (* end, flow, k: how long message k takes to produce *)

  Definition got_by (h : history) s f k lag now :=
    existsb (fun '(t, m) => (upto (peer s) f k <=? m) && (t + lag <=? now)) (h s f).

  Definition has_made h now s f k :=
    match s with
    | Server => got_by h s f k (lag s f k) now
    | Client => (not_before P f k <=? now) &&
                forallb (fun '(i, m) => got_by h s i m (lag s f k) now) (awaited P f k)
    end.

  (* The number of messages made, in order, out of the first n. *)
  Definition made h now s f :=
    N.peano_rect (fun _ => N) 0
      (fun n k => if (k =? n) && has_made h now s f (n + 1) then n + 1 else k).

  Definition scripted := {|
    written s f now h := upto s f (made h now s f (exchanges P f));
    indicated f k now h := if got_by h Server f k 0 now then class_id P f k else 0
  |}.

  Lemma made_spec h now s f n (k := made h now s f n) :
    k <= n /\ (forall j, j < k -> has_made h now s f (j + 1) = true) /\
    (k < n -> has_made h now s f (k + 1) = false).
  Proof.
    subst k. induction n as [|n (Le & All & Stop)] using N.peano_ind; [cbn; repeat split; lia|].
    unfold made in *. rewrite N.peano_rect_succ. set (k := N.peano_rect _ _ _ n) in *. clearbody k.
    destruct (N.eqb_spec k n) as [->|]; [destruct (has_made h now s f (n + 1)) eqn:E|]; cbn [andb];
      repeat split; auto; try lia.
    intros j ?. destruct (N.eq_dec j n) as [->|]; [exact E|apply All; lia].
  Qed.

  Lemma got_by_spec h s f k d now :
    got_by h s f k d now = true <-> handed upto h s f k (fun t => t + d <= now).
  Proof.
    unfold got_by, handed. rewrite existsb_exists. split.
    - intros ([t m] & ? & ?). exists t, m. split; [assumption|lia].
    - intros (t & m & ? & ?). exists (t, m). split; [assumption|lia].
  Qed.

  Lemma has_made_spec h now s f k :
    has_made h now s f k = true <-> cued P upto h now s f k (fun t => t + lag s f k <= now).
  Proof.
    destruct s; [|apply got_by_spec]. cbn. rewrite andb_true_iff, N.leb_le, forallb_forall.
    split; intros [? H]; (split; [assumption|]).
    - intros i m In. apply got_by_spec, (H _ In).
    - intros [i m] In. now apply got_by_spec, H.
  Qed.

  Lemma handed_weaken h s f k (a b : N -> Prop) :
    (forall t, a t -> b t) -> handed upto h s f k a -> handed upto h s f k b.
  Proof. intros H (t & m & ? & ? & ?). exists t, m. auto. Qed.

  Lemma cued_weaken h now s f k (a b : N -> Prop) :
    (forall t, a t -> b t) -> cued P upto h now s f k a -> cued P upto h now s f k b.
  Proof. intro H. destruct s; [intros []; split|]; cbn; eauto using handed_weaken. Qed.

  Definition lags_allowed := forall f k,
    lag Client f k + epoch c <= grid c /\ lag Server f k <= delay (reply_class c P f k).

  Theorem scripted_follows : messages_fit c P upto -> lags_allowed -> follows c P scripted.
  Proof.
    intros Fit Lags. exists upto. split; [exact Fit|]. constructor; cbn.
    - intros s f k now h More. destruct (made_spec h now s f (exchanges P f)) as (Le & All & _).
      assert (Less : k < made h now s f (exchanges P f)).
      { pose proof (upto_le Fit s f (made h now s f (exchanges P f)) k). lia. }
      split; [lia|]. apply All, has_made_spec in Less. now apply cued_weaken with (2 := Less).
    - intros s f k now h K Earlier Cue. apply (upto_le Fit).
      destruct (made_spec h now s f (exchanges P f)) as (_ & _ & Stop).
      set (j := made _ _ _ _ _) in *. clearbody j.
      assert (Shows : 0 < k -> upto s f (k - 1) < upto s f k).
      { intro. destruct s.
        - replace k with (k - 1 + 1) at 2 by lia. apply Fit. lia.
        - apply (replies_show _ _ _ Fit f k); [exact K|]. unfold awaited.
          rewrite (proj2 (N.ltb_lt _ _)), N.add_sub by lia. now left. }
      pose proof (upto_le Fit s f j (k - 1)). destruct (N.eq_dec j k) as [->|]; [|lia].
      rewrite (proj2 (has_made_spec _ _ _ _ _)) in Stop; [lia|]. apply cued_weaken with (2 := Cue).
      specialize (Lags f (k + 1)). destruct s; cbn; lia.
    - intros f k now h _ H. rewrite (proj2 (got_by_spec _ _ _ _ _ _)); [reflexivity|].
      apply handed_weaken with (2 := H). lia.
  Qed.
End Scripted.
